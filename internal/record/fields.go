package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"unicode"
	"unicode/utf16"

	"github.com/rontye/rontye/flow"
)

// fields is the part of a line that follows its time and type.
type fields struct {
	bytes.Buffer
	encoder *json.Encoder
}

var spareFields = sync.Pool{New: func() any {
	f := new(fields)
	f.encoder = json.NewEncoder(f)
	f.encoder.SetEscapeHTML(false)
	return f
}}

func encodeFields(e flow.Event) (*fields, error) {
	f := spareFields.Get().(*fields)
	if err := f.encoder.Encode(e); err != nil {
		return f, err
	}
	text := f.Bytes()
	text[0] = ',' // joins the event's object to the head
	if slices.ContainsFunc(text, func(c byte) bool { return c > '~' }) {
		f.escape()
	}
	return f, nil
}

// escape escapes the control and bidi characters that JSON lets stand, so that a
// record is safe to cat.
func (f *fields) escape() {
	line := f.String()
	f.Reset()
	for _, r := range line[:len(line)-1] {
		if unicode.IsPrint(r) {
			f.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(f, `\u%04x`, unit)
		}
	}
	f.WriteByte('\n')
}

func (f *fields) release() {
	f.Reset()
	spareFields.Put(f)
}
