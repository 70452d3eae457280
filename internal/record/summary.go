package record

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/rontye/rontye/flow"
)

// maxShown bounds each part of a summary.
const maxShown = 10

// Summary is the flow.Sink that gathers what a person must hear when a run
// ends. The zero value is ready.
type Summary struct {
	// Scrub is as in Options.
	Scrub func(string) string

	mu                                        sync.Mutex
	ids                                       map[string]int // index into findings, or -1
	findings                                  []flow.Finding
	unverified, hosts, files, tools, standIns tally
}

// tally folds repeats, and past maxShown only counts.
type tally struct {
	rows  []row
	total int
}

type row struct {
	key   string
	first flow.Event
	times int
}

func (t *tally) add(key string, e flow.Event) {
	t.total++
	for i := range t.rows {
		if t.rows[i].key == key {
			t.rows[i].times++
			return
		}
	}
	if len(t.rows) < maxShown {
		t.rows = append(t.rows, row{key, e, 1})
	}
}

// Emit implements flow.Sink.
func (s *Summary) Emit(e flow.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch e := value(e).(type) {
	case flow.Finding:
		s.addFinding(e)
	case flow.Unverified:
		s.unverified.add(e.Host+" "+e.Why, e)
	case flow.Lookup:
		if !e.Allowed {
			s.hosts.add(e.Host+" "+e.Rule+" "+e.Hint, e)
		}
	case flow.Connect:
		// A client that is refused QUIC falls back to TCP, and loses nothing.
		if !e.Allowed && e.Proto != flow.QUIC {
			s.hosts.add(e.Host+" "+e.Rule+" "+e.Hint, e)
		}
	case flow.Request:
		if e.Rule != "" {
			s.hosts.add(e.Host+" "+e.Rule+" "+e.Hint, e)
		} else if e.StandIn {
			s.standIns.add(e.Hint, e)
		}
	case flow.Denied:
		// The terminal is the user's own, and a shortened flag could not be pasted.
		e.FromRule = true
		s.files.add(string(e.Op)+" "+cmp.Or(e.Hint, e.Path), e)
	case flow.ToolCall:
		if e.Blocked {
			s.tools.add(e.Name+" "+e.Rule, e)
		}
	}
}

func (s *Summary) addFinding(f flow.Finding) {
	f.FromRule = f.FromRule || f.Host == ""
	i, seen := s.ids[f.ID]
	if !seen {
		if s.ids == nil {
			s.ids = map[string]int{}
		}
		if i = -1; len(s.findings) < maxShown {
			i, s.findings = len(s.findings), append(s.findings, f)
		}
		s.ids[f.ID] = i
	}
	if i >= 0 {
		s.findings[i] = f
	}
}

// Findings is the number of distinct findings so far.
func (s *Summary) Findings() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.ids)
}

// Print writes the summary of the run with that id, or nothing if there is
// nothing to say.
func (s *Summary) Print(out io.Writer, run string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	findings := tally{total: len(s.ids)}
	for _, f := range s.findings {
		findings.rows = append(findings.rows, row{first: f, times: 1})
	}
	var counts []string
	var body strings.Builder
	for _, part := range []struct {
		tally
		noun string
	}{
		{findings, "finding"}, {s.unverified, "unverified flow"}, {s.hosts, "network denial"},
		{s.files, "file denial"}, {s.tools, "blocked tool call"}, {s.standIns, "unswapped stand-in"},
	} {
		if part.total == 0 {
			continue
		}
		counts = append(counts, Count(part.total, part.noun))
		rest := part.total
		for _, r := range part.rows {
			label, sentence := Describe(privacy{s.Scrub}.event(r.first))
			fmt.Fprintf(&body, "  %-8s %s%s\n", label, sentence, when(r.times > 1, fmt.Sprintf(" x%d", r.times)))
			rest -= r.times
		}
		if rest > 0 {
			fmt.Fprintf(&body, "  and %s\n", Count(rest, "more "+part.noun))
		}
	}
	if len(counts) == 0 {
		return nil
	}
	_, err := fmt.Fprintf(out, "rontye: %s\n%s  see it all with: rontye log %s\n", strings.Join(counts, ", "), body.String(), run)
	return err
}
