package record

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/flow"
)

// maxLine is above the longest line that a Writer can make.
const maxLine = 1 << 20

// Line is one line of a record, newline included. It is valid until the next
// one is read.
type Line []byte

// Type is the line's "type".
func (l Line) Type() string { return gjson.GetBytes(l, "type").Str }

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
		return decode[flow.Connect](l)
	case flow.Request{}.Type():
		return decode[flow.Request](l)
	case flow.Model{}.Type():
		return decode[flow.Model](l)
	case flow.ToolCall{}.Type():
		return decode[flow.ToolCall](l)
	case flow.Finding{}.Type():
		return decode[flow.Finding](l)
	case flow.Unverified{}.Type():
		return decode[flow.Unverified](l)
	case flow.Denied{}.Type():
		return decode[flow.Denied](l)
	case flow.Verdict{}.Type():
		return decode[flow.Verdict](l)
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
	return fmt.Sprintf("the record has %s, the first at line %d", count(e.Count, "damaged line"), e.First)
}

// scan calls each for every whole line. At the end of the input it asks more
// whether to read on; a torn last line waits for its rest, or is skipped.
func scan(in io.Reader, more func() bool, each func(Line) error) error {
	r := bufio.NewReaderSize(in, 64<<10)
	var line []byte
	var damage DamagedError
	for number := 1; ; {
		chunk, err := r.ReadSlice('\n')
		if len(line) <= maxLine {
			line = append(line, chunk...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull), errors.Is(err, io.EOF) && more():
			continue
		case errors.Is(err, io.EOF) && damage.Count > 0:
			return &damage
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case len(line) <= maxLine && line[0] == '{' && gjson.ValidBytes(line):
			if err := each(line); err != nil {
				return err
			}
		default:
			if damage.Count++; damage.First == 0 {
				damage.First = number
			}
		}
		line = line[:0]
		number++
	}
}
