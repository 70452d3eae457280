package classify

import (
	"strings"

	"github.com/rontye/rontye/classify/jsontree"
)

// carry restores tokens in text that comes in pieces. A piece that ends in
// what may start a token keeps its event waiting for the next piece, so no
// event is ever made up, and one without tokens keeps its bytes.
type carry struct {
	escape bool // the text is itself JSON
	ev     *event
	at     Edit   // the waiting piece's place in ev
	was    string // that piece as it came
	head   string // what is settled of it
	tail   string // what is not
}

// say takes the next piece of the reply's text.
func (s *stream) say(piece value) {
	if len(piece.Raw()) <= len(`""`) || !piece.IsString() {
		return
	}
	s.keep(piece)
	s.restorePiece(&s.prose, piece)
}

// sayWhole takes a text that comes in one piece.
func (s *stream) sayWhole(text value) {
	if text.IsString() {
		s.keep(text)
		s.restoreWhole(text, false)
	}
}

func (s *stream) keep(text value) {
	s.ev.text = true
	if s.hooks.KeepText || s.hooks.Judge != nil {
		n, _ := s.text.Write(text.Bytes())
		s.size += n
	}
}

func (s *stream) restorePiece(c *carry, piece value) {
	if s.hooks.Restore == nil {
		return
	}
	text := piece.Str()
	if text == "" {
		return
	}
	joined := c.tail + text
	cut := len(joined) - min(max(s.hooks.Restore.Partial(joined), 0), len(joined))
	head, tail := s.restore(joined[:cut], c.escape), joined[cut:]
	if cut >= len(c.tail) && head == joined[:cut] {
		head = head[len(c.tail):]
		c.settle(c.head + c.tail) // no token after all
	} else {
		c.settle(c.head)
	}
	c.ev, c.at, c.was, c.head, c.tail = s.ev, piece.Replace(""), text, head, tail
	s.ev.partial++
	if tail == "" {
		c.settle(head)
	}
}

// settle gives the waiting piece its final text.
func (c *carry) settle(text string) {
	if c.ev == nil {
		return
	}
	if text != c.was {
		c.at.With = quote(text)
		c.ev.edits = append(c.ev.edits, c.at)
	}
	c.ev.partial--
	*c = carry{escape: c.escape}
}

// flush ends a text.
func (s *stream) flush(c *carry) {
	if c.ev != nil {
		c.settle(c.head + s.restore(c.tail, c.escape))
	}
}

// restoreWhole restores a string, or the strings inside any other value.
func (s *stream) restoreWhole(v value, escape bool) {
	if s.hooks.Restore == nil || !v.Exists() {
		return
	}
	text := v.Text()
	restored := s.restore(text, escape || !v.IsString())
	if restored == text {
		return
	}
	if v.IsString() {
		restored = quote(restored)
	}
	s.ev.edits = append(s.ev.edits, v.Replace(restored))
}

func (s *stream) restore(text string, escape bool) string {
	restored := s.hooks.Restore.Restore(text)
	if !escape || restored == text {
		return restored
	}
	// Between the characters that JSON escapes, only a secret can need it.
	var out strings.Builder
	for {
		n := strings.IndexFunc(text, func(r rune) bool { return r < ' ' || r == '"' || r == '\\' })
		if n < 0 {
			return out.String() + jsontree.Escape(s.hooks.Restore.Restore(text))
		}
		out.WriteString(jsontree.Escape(s.hooks.Restore.Restore(text[:n])))
		out.WriteByte(text[n])
		text = text[n+1:]
	}
}
