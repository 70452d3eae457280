package record

import (
	"errors"
	"slices"
	"time"

	"github.com/rontye/rontye/flow"
)

// Overview is a run in brief.
type Overview struct {
	Run      string    `json:"run"`
	Started  time.Time `json:"started"`
	Command  string    `json:"command"`
	Mode     string    `json:"mode"`
	Agents   []string  `json:"agents"`
	Seal     flow.Seal `json:"seal"`
	Findings int       `json:"findings"`
	Running  bool      `json:"running"`
	Exit     *int      `json:"exit"` // nil while running, or if the run was cut short
	Damaged  bool      `json:"damaged,omitempty"`
	// PID is that of the run's rontye.
	PID int `json:"-"`

	findings map[string]flow.Finding // the last of each id
	cursor   Cursor
}

// Overview reads the record through.
func (r Run) Overview() (o Overview, err error) {
	err = o.Update(r)
	return o, err
}

// Findings gives the last form of each finding, by id, and checks little else.
func (r Run) Findings() (map[string]flow.Finding, error) {
	o := Overview{cursor: Cursor{Skip: func(l Line) bool { return l.Type() != flow.Finding{}.Type() }}}
	err := o.Update(r)
	return o.findings, err
}

// Update reads what the record has gained.
func (o *Overview) Update(r Run) error {
	if o.findings == nil {
		o.Run, o.Agents, o.findings = r.ID, []string{}, map[string]flow.Finding{}
	}
	o.Running = r.Running()
	err := r.ReadOn(&o.cursor, func(l Line) error {
		if t := l.Type(); t != (flow.Request{}).Type() && t != (flow.Connect{}).Type() {
			o.add(l)
		}
		return nil
	})
	o.Findings = len(o.findings)
	if _, o.Damaged = errors.AsType[*DamagedError](err); o.Damaged {
		return nil
	}
	return err
}

func (o *Overview) add(l Line) {
	agent := ""
	switch e := l.Event().(type) {
	case flow.Start:
		o.Started, o.Command, o.Mode, o.Seal, o.PID = l.Time(), e.Command, e.Mode, e.Seal, e.PID
	case flow.Model:
		agent = e.Agent
	case flow.ToolCall:
		agent = e.Agent
	case flow.Finding:
		o.findings[e.ID], agent = e, e.Agent
	case flow.Exit:
		o.Exit = &e.Code
	}
	if agent != "" && len(o.Agents) < maxItems && !slices.Contains(o.Agents, agent) {
		o.Agents = append(o.Agents, agent)
	}
}
