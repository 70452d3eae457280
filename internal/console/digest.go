package console

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/record"
)

const (
	pageSize = 100
	// maxRows bounds each of the small tables.
	maxRows = 50
)

// digest is what the page needs of one record. The timeline stays on disk, and
// only the offsets of its lines are kept.
type digest struct {
	run     record.Run
	cursor  record.Cursor
	running bool
	damaged bool

	start                flow.Start
	started              time.Time
	exit                 *int
	all, notable, alarms []int64
	requests, denials    int
	findings             ordered[string, flow.Finding]
	models               ordered[string, modelUse]
	files                ordered[fileKey, int]
	verdicts             ordered[string, int]
	graph                graph
}

// ordered is a map that remembers which key came first.
type ordered[K comparable, V any] struct {
	keys   []K
	values map[K]*V
}

func (o *ordered[K, V]) at(key K) *V {
	v := o.values[key]
	if v == nil {
		if o.values == nil {
			o.values = map[K]*V{}
		}
		v = new(V)
		o.keys, o.values[key] = append(o.keys, key), v
	}
	return v
}

type modelUse struct {
	Name  string `json:"name"`
	Calls int    `json:"calls"`
	In    int64  `json:"in"`
	Out   int64  `json:"out"`
}

type fileKey struct{ op, path, rule string }

func newDigest(run record.Run) *digest { return &digest{run: run} }

func (d *digest) version() string { return fmt.Sprint(d.cursor.Offset, d.running) }

func (d *digest) update() error {
	d.running = d.run.Running()
	err := d.run.ReadOn(&d.cursor, func(l record.Line) error {
		if e := l.Event(); e != nil {
			d.add(e, l)
		}
		return nil
	})
	if _, d.damaged = errors.AsType[*record.DamagedError](err); d.damaged {
		return nil
	}
	return err
}

func (d *digest) add(e flow.Event, l record.Line) {
	alarm := record.Refused(e)
	switch e := e.(type) {
	case flow.Start:
		d.start, d.started = e, l.Time()
	case flow.Exit:
		d.exit = &e.Code
	case flow.Request:
		d.requests++
	case flow.Model:
		m := d.models.at(e.Model)
		m.Name, m.Calls = record.Escape(cmp.Or(e.Model, "unnamed model")), m.Calls+1
		m.In, m.Out = m.In+e.TokensIn, m.Out+e.TokensOut
	case flow.Finding:
		_, seen := d.findings.values[e.ID]
		if *d.findings.at(e.ID) = e; seen {
			return
		}
		alarm = true
	case flow.Unverified:
		alarm = true
	case flow.Denied:
		op := string(e.Op)
		if e.StandIn {
			op = "stand-in"
		}
		*d.files.at(fileKey{op, e.Path, e.Rule})++
	case flow.Verdict:
		_, sentence := record.Describe(e)
		*d.verdicts.at(sentence)++
	}
	if record.Refused(e) && e.Type() != (flow.Finding{}).Type() {
		d.denials++
	}
	d.graph.add(e)
	if d.all = append(d.all, d.cursor.Offset); !record.Routine(e) {
		d.notable = append(d.notable, d.cursor.Offset)
	}
	if alarm {
		d.alarms = append(d.alarms, d.cursor.Offset)
	}
}

// window is a page of the timeline. An end of 0 follows the newest line.
type window struct {
	show string
	end  int
}

// detail is one run, as the page shows it. Its text is escaped.
type detail struct {
	Version     string     `json:"version"`
	Run         string     `json:"run"`
	Command     string     `json:"command"`
	Started     time.Time  `json:"started"`
	Mode        string     `json:"mode"`
	EnforceSaid bool       `json:"enforceSaid"`
	Judge       string     `json:"judge"`
	Seal        flow.Seal  `json:"seal"`
	Running     bool       `json:"running"`
	Damaged     bool       `json:"damaged"`
	Exit        *int       `json:"exit"`
	Counts      counts     `json:"counts"`
	Findings    []string   `json:"findings"`
	Picture     picture    `json:"picture"`
	Models      []modelUse `json:"models"`
	Files       []tally    `json:"files"`
	Verdicts    []tally    `json:"verdicts"`
	Timeline    timeline   `json:"timeline"`
}

type counts struct {
	Findings  int `json:"findings"`
	Denials   int `json:"denials"`
	ToolCalls int `json:"toolCalls"`
	Requests  int `json:"requests"`
	Models    int `json:"models"`
	Files     int `json:"files"`
	Verdicts  int `json:"verdicts"`
}

type tally struct {
	Text  string `json:"text"`
	Note  string `json:"note"`
	Times int    `json:"times"`
}

type timeline struct {
	Rows  []row `json:"rows"`
	From  int   `json:"from"`
	Total int   `json:"total"`
	Size  int   `json:"size"`
}

type row struct {
	Time     time.Time `json:"time"`
	Label    string    `json:"label"`
	Sentence string    `json:"sentence"`
}

func first[T any](list []T) []T { return list[:min(len(list), maxRows)] }

func (d *digest) detail(w window) (*detail, error) {
	out := &detail{
		Version: d.version(), Run: d.run.ID, Command: record.Escape(d.start.Command), Started: d.started, Mode: d.start.Mode,
		EnforceSaid: d.start.EnforceSaid, Judge: d.start.Judge, Seal: d.start.Seal, Running: d.running, Damaged: d.damaged, Exit: d.exit,
		Counts: counts{
			Findings: len(d.findings.keys), Denials: d.denials, ToolCalls: d.graph.toolCalls, Requests: d.requests,
			Models: len(d.models.keys), Files: len(d.files.keys), Verdicts: len(d.verdicts.keys),
		},
		Picture: d.graph.draw(&d.findings),
	}
	for _, id := range first(d.findings.keys) {
		_, sentence := record.Describe(*d.findings.at(id))
		out.Findings = append(out.Findings, sentence)
	}
	for _, name := range first(d.models.keys) {
		out.Models = append(out.Models, *d.models.at(name))
	}
	for _, f := range first(d.files.keys) {
		out.Files = append(out.Files, tally{record.Escape(f.path), record.Escape(f.op + " · " + f.rule), *d.files.at(f)})
	}
	for _, v := range first(d.verdicts.keys) {
		out.Verdicts = append(out.Verdicts, tally{Text: v, Times: *d.verdicts.at(v)})
	}
	var err error
	out.Timeline, err = d.timeline(w)
	return out, err
}

func (d *digest) timeline(w window) (timeline, error) {
	offsets := d.notable
	switch w.show {
	case "all":
		offsets = d.all
	case "alarms":
		offsets = d.alarms
	}
	end := min(cmp.Or(w.end, len(offsets)), len(offsets))
	t := timeline{From: max(0, end-pageSize), Total: len(offsets), Size: pageSize}
	err := d.run.ReadAt(offsets[t.From:end], func(l record.Line) {
		e := l.Event()
		if f, ok := e.(flow.Finding); ok && d.findings.values[f.ID] != nil {
			e = *d.findings.at(f.ID)
		}
		if e != nil {
			label, sentence := record.Describe(e)
			t.Rows = append(t.Rows, row{l.Time(), label, sentence})
		}
	})
	return t, err
}
