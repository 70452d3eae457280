package jsontree

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"
)

// Edit replaces the bytes from Start up to End.
type Edit struct {
	Start, End int
	With       string
}

// Apply returns src with the edits made, in a copy if there are any. It sorts
// them; where two overlap, both ranges go.
func Apply(src []byte, edits []Edit) []byte {
	if len(edits) == 0 {
		return src
	}
	sortEdits(edits)
	out, done := make([]byte, 0, len(src)+256), 0
	for _, e := range edits {
		out = append(append(out, src[done:max(done, e.Start)]...), e.With...)
		done = max(done, e.End)
	}
	return append(out, src[done:]...)
}

func sortEdits(edits []Edit) {
	slices.SortStableFunc(edits, func(a, b Edit) int { return cmp.Compare(a.Start, b.Start) })
}

// Replace puts JSON text in place of a value that is present.
func (v Value) Replace(json string) Edit {
	start, end := v.Span()
	return Edit{start, end, json}
}

// Prepend adds JSON text at the start of an array or object.
func (v Value) Prepend(json string) Edit {
	start, _ := v.Span()
	return Edit{start + 1, start + 1, json + v.comma()}
}

// Append adds JSON text at the end of an array or object.
func (v Value) Append(json string) Edit {
	_, end := v.Span()
	return Edit{end - 1, end - 1, v.comma() + json}
}

func (v Value) comma() string {
	if v.t.nodes[v.i].next == v.i+1 {
		return ""
	}
	return ","
}

// With is an object's JSON with members set, given as key and JSON text in
// turn. Empty text removes the member.
func (v Value) With(pairs ...string) string {
	var members []string
next:
	for k, m := range v.Members() {
		for i := 0; i < len(pairs); i += 2 {
			if k.Is(pairs[i]) {
				continue next
			}
		}
		members = append(members, string(k.Raw())+":"+string(m.Raw()))
	}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			members = append(members, Quote(pairs[i])+":"+pairs[i+1])
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

// Within turns edits of a string's decoded content into edits of its
// document, so that the rest of the string keeps its spelling.
func (v Value) Within(edits []Edit) []Edit {
	sortEdits(edits)
	at, end := v.Span()
	at, end = at+1, end-1
	decoded := 0
	seek := func(to int) int {
		for decoded < to && at < end {
			size, width := 1, 1
			if v.t.src[at] == '\\' {
				var r rune
				r, width = escaped(v.t.src[at:end])
				size = utf8.RuneLen(r)
			}
			decoded, at = decoded+size, at+width
		}
		return at
	}
	out := make([]Edit, len(edits))
	for i, e := range edits {
		out[i] = Edit{seek(e.Start), seek(e.End), Escape(e.With)}
	}
	return out
}

// Quote is s as a JSON string.
func Quote(s string) string { return `"` + Escape(s) + `"` }

// Escape is s as the inside of a JSON string.
func Escape(s string) string {
	const hex = "0123456789abcdef"
	out := make([]byte, 0, len(s)+8)
	for i := range len(s) {
		switch c := s[i]; {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c == '\n':
			out = append(out, '\\', 'n')
		case c == '\t':
			out = append(out, '\\', 't')
		case c < ' ':
			out = append(out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			out = append(out, c)
		}
	}
	return string(out)
}
