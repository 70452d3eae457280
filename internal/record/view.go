package record

import (
	"fmt"
	"io"
	"time"

	"github.com/rontye/rontye/flow"
)

// View prints a record's lines for a person.
type View struct {
	out    io.Writer
	zone   *time.Location
	known  map[string]flow.Finding // from the overview
	latest map[string]flow.Finding
	shown  map[string]string // each finding's sentence as last printed
	order  []string
	last   time.Time
}

// NewView prints times in zone. Each finding that the overview knows appears
// once, where it was raised, with its last totals.
func NewView(out io.Writer, zone *time.Location, o Overview) *View {
	return &View{out: out, zone: zone, known: o.findings, latest: map[string]flow.Finding{}, shown: map[string]string{}}
}

// Print shows one line, unless its type is unknown or it only updates a finding.
func (v *View) Print(l Line) error {
	e := l.Event()
	if e == nil {
		return nil
	}
	v.last = l.Time()
	switch f := e.(type) {
	case flow.Finding:
		if _, seen := v.shown[f.ID]; seen {
			v.latest[f.ID] = f
			return nil
		}
		if final, ok := v.known[f.ID]; ok {
			f, e = final, final
		}
		v.latest[f.ID], v.order = f, append(v.order, f.ID)
		_, v.shown[f.ID] = Describe(f)
	case flow.Exit:
		if err := v.printUpdates(); err != nil {
			return err
		}
	}
	return v.print(e)
}

// printUpdates repeats the findings whose totals grew while they were followed.
func (v *View) printUpdates() error {
	for _, id := range v.order {
		if _, sentence := Describe(v.latest[id]); sentence != v.shown[id] {
			v.shown[id] = sentence
			if err := v.print(v.latest[id]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *View) print(e flow.Event) error {
	label, sentence := Describe(e)
	_, err := fmt.Fprintf(v.out, "%s %-8s %s\n", v.last.In(v.zone).Format(time.TimeOnly), label, sentence)
	return err
}
