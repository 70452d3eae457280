package record

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/flow"
)

// maxLine is above the longest line that a Writer can make.
const maxLine = 1 << 20

// Line is one line of a record, newline included. It is valid until the next
// one is read.
type Line []byte

// text is the line, not copied.
func (l Line) text() string { return unsafe.String(unsafe.SliceData(l), len(l)) }

// Type is the line's "type".
func (l Line) Type() string {
	// A Writer puts it at a fixed place.
	const at = len(linePrefix + timeFormat)
	if len(l) > at {
		switch rest := l.text()[at:]; {
		case strings.HasPrefix(rest, `","type":"request"`):
			return flow.Request{}.Type()
		case strings.HasPrefix(rest, `","type":"connect"`):
			return flow.Connect{}.Type()
		}
	}
	return gjson.GetBytes(l, "type").Str
}

// Time is the line's "t".
func (l Line) Time() time.Time { return gjson.GetBytes(l, "t").Time() }

// Event decodes the line. It returns nil for a type that it does not know.
func (l Line) Event() flow.Event {
	switch l.Type() {
	case flow.Start{}.Type():
		return decode[flow.Start](l)
	case flow.Lookup{}.Type():
		return decode[flow.Lookup](l)
	case flow.Connect{}.Type():
		return decodeConnect(l)
	case flow.Request{}.Type():
		return decodeRequest(l)
	case flow.Model{}.Type():
		return decode[flow.Model](l)
	case flow.ToolCall{}.Type():
		return decode[flow.ToolCall](l)
	case flow.Finding{}.Type():
		return decode[flow.Finding](l)
	case flow.Unverified{}.Type():
		return decode[flow.Unverified](l)
	case flow.Listen{}.Type():
		return decode[flow.Listen](l)
	case flow.Denied{}.Type():
		return decode[flow.Denied](l)
	case flow.Verdict{}.Type():
		return decode[flow.Verdict](l)
	case Ask{}.Type():
		return decode[Ask](l)
	case Answer{}.Type():
		return decode[Answer](l)
	case flow.Exit{}.Type():
		return decode[flow.Exit](l)
	}
	return nil
}

func decode[E flow.Event](l Line) flow.Event {
	var e E
	_ = json.Unmarshal(l, &e) // a field of an unknown shape is skipped like an unknown field
	return e
}

// DamagedError reports whole lines that are not JSON objects. All the other
// lines were read.
type DamagedError struct{ First, Count int }

func (e *DamagedError) Error() string {
	return fmt.Sprintf("the record has %s, the first at line %d", Count(e.Count, "damaged line"), e.First)
}

// Cursor is a place in a record. The zero value is its start.
type Cursor struct {
	// Offset is where the line being read begins, or else the next one.
	Offset int64
	// Skip passes over lines unchecked, if it is set and says so.
	Skip func(Line) bool

	number int
	damage DamagedError
}

// scan calls each for every whole line. At the end of the input it asks more
// whether to read on; a torn last line waits for its rest, or is skipped.
func (c *Cursor) scan(in io.Reader, more func() bool, each func(Line) error) error {
	r := bufio.NewReaderSize(in, 64<<10)
	var partial []byte
	var length int64
	for {
		line, err := r.ReadSlice('\n')
		if length += int64(len(line)); err != nil || len(partial) > 0 {
			if len(partial) <= maxLine {
				partial = append(partial, line...)
			}
			line = partial
		}
		switch {
		case err == nil:
		case errors.Is(err, bufio.ErrBufferFull), errors.Is(err, io.EOF) && more():
			continue
		case errors.Is(err, io.EOF) && c.damage.Count > 0:
			return &c.damage
		case errors.Is(err, io.EOF):
			return nil
		default:
			return err
		}
		switch c.number++; {
		case c.Skip != nil && c.Skip(line):
		case len(line) <= maxLine && line[0] == '{' && gjson.ValidBytes(line):
			if err := each(line); err != nil {
				return err
			}
		default:
			if c.damage.Count++; c.damage.First == 0 {
				c.damage.First = c.number
			}
		}
		c.Offset, length, partial = c.Offset+length, 0, partial[:0]
	}
}
