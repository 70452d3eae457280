package testnet

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rontye/rontye/flow"
)

// Record is a run's record as it is on disk. It is read here without the
// product's own reader, so that tests check the format too.
type Record struct {
	ID  string
	Raw []byte

	t testing.TB
}

// Records reads the record of each run under the user's ~/.rontye, oldest first.
func (n *Net) Records() []Record {
	n.t.Helper()
	return n.recordsIn(Home + "/.rontye")
}

func (n *Net) recordsIn(home string) (records []Record) {
	n.t.Helper()
	names, err := filepath.Glob(n.Path(home + "/runs/*.ndjson"))
	n.must(err)
	for _, name := range names {
		raw, err := os.ReadFile(name)
		n.must(err)
		records = append(records, Record{strings.TrimSuffix(filepath.Base(name), ".ndjson"), raw, n.t})
	}
	return records
}

// Record reads the newest record.
func (n *Net) Record() Record {
	n.t.Helper()
	records := n.Records()
	if len(records) == 0 {
		n.t.Fatal("no run has left a record")
	}
	return records[len(records)-1]
}

func (r Record) String() string { return string(r.Raw) }

// Events gives the record's lines of one type. For findings, see Findings.
func Events[E flow.Event](r Record) (events []E) {
	r.t.Helper()
	for line := range bytes.Lines(r.Raw) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // still being written
		}
		var head struct{ Type string }
		var event E
		err := json.Unmarshal(line, &head)
		if err == nil && head.Type == event.Type() {
			err = json.Unmarshal(line, &event)
			events = append(events, event)
		}
		if err != nil {
			r.t.Fatalf("record line %q: %v", line, err)
		}
	}
	return events
}

// Findings gives the last form of each finding.
func (r Record) Findings() (findings []flow.Finding) {
	r.t.Helper()
	for _, f := range Events[flow.Finding](r) {
		if i := slices.IndexFunc(findings, func(old flow.Finding) bool { return old.ID == f.ID }); i >= 0 {
			findings[i] = f
		} else {
			findings = append(findings, f)
		}
	}
	return findings
}
