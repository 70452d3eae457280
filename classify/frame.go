package classify

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/rontye/rontye/classify/jsontree"
)

// frame is one unit of a reply's transport.
type frame struct {
	raw  []byte // as on the wire
	data []byte // the JSON in it, if any
	name []byte // the event's name, if the transport has one
	idle bool   // a keep-alive, whose place among the others means nothing
}

// payload is an event to write. An empty name keeps that of the frame which it
// replaces.
type payload struct{ name, json string }

type framer interface {
	// next returns the frame at the start of buf, or one with no raw bytes if
	// more are needed. Until then buf only grows, and is not scanned again.
	next(buf []byte, eof bool) (frame, error)
	// wrap appends p, in place of the frame old.
	wrap(dst []byte, old frame, p payload) []byte
}

const byteOrderMark = "\xef\xbb\xbf"

// sniffer picks the framing by the first bytes, since servers omit or
// misstate the content type.
type sniffer struct{ framer }

func (s *sniffer) next(buf []byte, eof bool) (frame, error) {
	if s.framer != nil {
		return s.framer.next(buf, eof)
	}
	switch c := buf[0]; {
	case jsontree.IsSpace(c):
		return frame{raw: buf[:1]}, nil
	case c == byteOrderMark[0] && len(buf) < len(byteOrderMark) && !eof:
		return frame{}, nil
	case bytes.HasPrefix(buf, []byte(byteOrderMark)):
		return frame{raw: buf[:len(byteOrderMark)]}, nil
	case c == '{' || c == '[':
		s.framer = &jsonFramer{}
	case c < '\t':
		s.framer = awsFramer{}
	default:
		s.framer = &sseFramer{}
	}
	return s.framer.next(buf, eof)
}

// jsonFramer reads one object, objects on lines, or an array of objects.
type jsonFramer struct {
	ender   jsontree.Ender
	scanned int
}

func (j *jsonFramer) next(buf []byte, eof bool) (frame, error) {
	if c := buf[0]; c != '{' {
		if !jsontree.IsSpace(c) && c != '[' && c != ',' && c != ']' {
			return frame{}, ErrFraming
		}
		return frame{raw: buf[:1]}, nil
	}
	n := j.ender.Scan(buf[j.scanned:])
	if n < 0 {
		if j.scanned = len(buf); eof {
			return frame{}, ErrSyntax
		}
		return frame{}, nil
	}
	raw := buf[:j.scanned+n]
	*j = jsonFramer{}
	return frame{raw: raw, data: raw}, nil
}

func (*jsonFramer) wrap(dst []byte, _ frame, p payload) []byte { return append(dst, p.json...) }

// sseFramer reads server-sent events.
type sseFramer struct {
	line    int // where the current line starts
	scanned int
}

// lineEnd finds the first line break at or after from. A final CR waits for
// the next byte, which may be its LF.
func lineEnd(buf []byte, from int, eof bool) (end, next int) {
	// Short windows keep a stream with only one kind of break linear.
	for ; from < len(buf); from += 512 {
		window := buf[from:min(from+512, len(buf))]
		lf := bytes.IndexByte(window, '\n')
		if lf >= 0 {
			window = window[:lf]
		}
		if cr := bytes.IndexByte(window, '\r'); cr >= 0 {
			switch end = from + cr; {
			case end+1 == len(buf) && !eof:
				return end, -1
			case end+1 < len(buf) && buf[end+1] == '\n':
				return end, end + 2
			}
			return end, end + 1
		}
		if lf >= 0 {
			return from + lf, from + lf + 1
		}
	}
	return len(buf), -1
}

func (s *sseFramer) next(buf []byte, eof bool) (frame, error) {
	for {
		end, next := lineEnd(buf, s.scanned, eof)
		switch {
		case next < 0 && !eof:
			s.scanned = end
			return frame{}, nil
		case next < 0:
			next = len(buf) // some clients act on an event that was never ended
		case end > s.line && buf[0] != ':':
			s.line, s.scanned = next, next
			continue
		}
		*s = sseFramer{}
		return sseFields(buf[:next])
	}
}

func sseFields(raw []byte) (frame, error) {
	f := frame{raw: raw, idle: raw[0] == ':'}
	for at := 0; at >= 0 && at < len(raw); {
		end, next := lineEnd(raw, at, true)
		field, text, _ := bytes.Cut(raw[at:end], []byte(":"))
		text, at = bytes.TrimSpace(text), next
		switch string(field) {
		case "data":
			if len(f.data) == 0 {
				f.data = text[:len(text):len(text)] // so that a second line makes a copy
			} else {
				f.data = append(append(f.data, '\n'), text...)
			}
		case "event":
			f.name = text
		case "", "id", "retry", "error": // llama.cpp reports errors in a field of its own
		default:
			return frame{}, ErrFraming
		}
	}
	return f, nil
}

func (*sseFramer) wrap(dst []byte, old frame, p payload) []byte {
	if len(old.name) > 0 {
		dst = append(dst, "event: "+cmp.Or(p.name, string(old.name))+"\n"...)
	}
	// Gemini's clients take an event's data as one line.
	dst = append(append(dst, "data: "...), strings.ReplaceAll(p.json, "\n", " ")...)
	if bytes.HasSuffix(old.raw, []byte("\r\n")) {
		return append(dst, "\r\n\r\n"...)
	}
	return append(dst, "\n\n"...)
}
