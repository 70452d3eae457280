package record

import (
	"io"
	"strings"
	"time"

	"github.com/rontye/rontye/flow"
)

// Counts are printed this often: by the record's clock, and while waiting for it.
const (
	foldRecorded = 10 * time.Minute
	foldLive     = 5 * time.Second
)

// Style says what a View shows, and how.
type Style struct {
	Zone   *time.Location
	Filter Filter
	// All turns folding off.
	All    bool
	Colour bool
}

// View prints a record's lines for a person.
type View struct {
	Style
	out    io.Writer
	err    error
	buf    []byte
	folder folder

	known  map[string]flow.Finding
	latest map[string]flow.Finding
	shown  map[string]string // each finding's sentence as last printed
	order  []string

	stamp              string // of the last line, to the second
	clock              string
	last, folded, idle time.Time
}

// NewView shows each finding once, where it was raised, with the totals in known.
func NewView(out io.Writer, style Style, known map[string]flow.Finding) *View {
	return &View{Style: style, out: out, known: known, latest: map[string]flow.Finding{}, shown: map[string]string{}}
}

// Print takes one line.
func (v *View) Print(l Line) error {
	e := l.Event()
	if e == nil {
		return nil
	}
	v.tick(l)
	if _, ends := e.(flow.Exit); ends {
		_ = v.End() // the error is kept
	}
	if !v.Filter.Match(e) || !v.All && v.folder.takes(e) {
		return v.err
	}
	if f, ok := e.(flow.Finding); ok {
		if _, seen := v.shown[f.ID]; seen {
			v.latest[f.ID] = f
			return v.err
		}
		if final, ok := v.known[f.ID]; ok {
			f, e = final, final
		}
		v.latest[f.ID], v.order = f, append(v.order, f.ID)
		_, v.shown[f.ID] = Describe(f)
	}
	if _, isRequest := e.(flow.Request); !isRequest && e.Type() != (flow.Finding{}).Type() {
		v.folder.opened(v.show)
	}
	v.show(Describe(e))
	return v.err
}

// tick moves the clock to the line's time. Most lines share their second with the last.
func (v *View) tick(l Line) {
	const toSecond = len(`{"t":"2006-01-02T15:04:05`)
	if len(l) > toSecond && string(l[:toSecond]) == v.stamp {
		return
	}
	if v.stamp = ""; strings.HasPrefix(l.text(), linePrefix) && len(l) > toSecond {
		v.stamp = string(l[:toSecond])
	}
	now := l.Time()
	if now.Sub(v.folded) >= foldRecorded {
		v.folder.drain(v.show)
		v.folded = now
	}
	v.last, v.clock = now, now.In(v.Zone).Format(time.TimeOnly)
}

// Idle is for a follower to call while it waits.
func (v *View) Idle() {
	if time.Since(v.last) > time.Second {
		v.folder.opened(v.show)
	}
	if time.Since(v.idle) >= foldLive {
		v.folder.drain(v.show)
		v.idle = time.Now()
	}
}

// End prints the counts that are left, and the findings whose totals grew while
// they were followed.
func (v *View) End() error {
	v.folder.drain(v.show)
	for _, id := range v.order {
		if label, sentence := Describe(v.latest[id]); sentence != v.shown[id] {
			v.shown[id] = sentence
			v.show(label, sentence)
		}
	}
	return v.err
}

func (v *View) show(label, sentence string) {
	const width = "        "
	b := append(append(v.buf[:0], v.clock...), ' ')
	if code := colour(label); v.Colour && code != "" {
		b = append(b, "\x1b["+code+"m"+label+"\x1b[0m"...)
	} else {
		b = append(b, label...)
	}
	b = append(append(b, width[min(len(label), len(width)):]...), ' ')
	if v.buf = append(append(b, sentence...), '\n'); v.err == nil {
		_, v.err = v.out.Write(v.buf)
	}
}

func colour(label string) string {
	switch label {
	case "FINDING":
		return "1;31"
	case deniedLabel, "UNVERIFIED":
		return "33"
	case "ASKING", "answer":
		return "1;35"
	case "model":
		return "34"
	case "tool":
		return "36"
	case "request", "connect", "dns":
		return "2"
	}
	return ""
}
