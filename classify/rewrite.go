package classify

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rontye/rontye/classify/jsontree"
)

// Edit replaces the bytes of a text from Start up to End.
type Edit = jsontree.Edit

// Rewrite offers each decoded string of the request to find, and makes the
// edits that it returns. Every other byte stays as it was. Signed thinking,
// encrypted content and base64 media are not offered. The text is valid only
// during the call. After an error the request must not be sent.
func (r *Request) Rewrite(find func(text []byte) []Edit) error {
	var none *Cleared
	return none.Rewrite(r, find)
}

func (r *Request) apply(edits []Edit) error {
	if len(edits) == 0 {
		return nil
	}
	edited := jsontree.Apply(r.json, edits)
	root, err := jsontree.Parse(edited)
	if err != nil {
		return reason(err)
	}
	r.root, r.json, r.wire = root, edited, nil
	return nil
}

type rewriter struct {
	find    func([]byte) []Edit
	cleared *Cleared
	edits   []Edit
	buf     []byte
	inner   jsontree.Tree
}

// walk visits v. In a tool's own data, keys are content too, and no name
// means what it does in the protocol.
func (w *rewriter) walk(v value, toolData bool) {
	switch {
	case v.IsString():
		w.cleared.unless(v.Raw(), asText, func() bool { return w.within(v, w.find(v.Decode(&w.buf))) })
	case v.IsArray():
		for _, item := range v.Items() {
			w.walk(item, toolData)
		}
	case toolData:
		for key, member := range v.Members() {
			w.walk(key, true)
			w.walk(member, true)
		}
	case v.IsObject() && !signedThinking(v):
		for key, member := range v.Members() {
			w.member(v, key, member)
		}
	}
}

func (w *rewriter) member(parent, key, v value) {
	switch string(key.Bytes()) {
	case "signature", "thoughtSignature", "thought_signature", "encrypted_content", "encrypted_index",
		"reasoningContent", "inlineData", "inline_data", "images", "input_audio", "bytes":
	case "data":
		if kind := parent.Get("type"); !kind.Is("base64") && !kind.Is("reasoning.encrypted") {
			w.walk(v, false)
		}
	case "url", "image_url", "file_data":
		if raw := v.Raw(); !bytes.HasPrefix(raw, []byte(`"data:`)) || !bytes.Contains(raw[:min(len(raw), 128)], []byte(";base64,")) {
			w.walk(v, false)
		}
	case "arguments", "output":
		if v.IsString() {
			w.cleared.unless(v.Raw(), asNested, func() bool { return w.nested(v) })
		} else {
			w.walk(v, v.IsObject() && key.Is("arguments"))
		}
	case "input", "args", "response", "json":
		w.walk(v, v.IsObject())
	default:
		w.walk(v, false)
	}
}

// nested looks inside a string that holds JSON, where a secret with a line
// break is spelled with escapes, so that it gets the same token as elsewhere.
func (w *rewriter) nested(v value) (edited bool) {
	text := v.Decode(&w.buf)
	if len(text) > 0 && text[0] == '{' {
		if root, err := w.inner.Parse(text); err == nil {
			inner := rewriter{find: w.find}
			inner.walk(root, true)
			if len(inner.edits) > 0 {
				return w.within(v, inner.edits)
			}
		}
	}
	// Some secrets are known only by the key that stands beside them.
	return w.within(v, w.find(text))
}

func (w *rewriter) within(v value, edits []Edit) (edited bool) {
	if len(edits) > 0 {
		w.edits = append(w.edits, v.Within(edits)...)
	}
	return len(edits) > 0
}

func signedThinking(v value) bool {
	kind := v.Get("type")
	if !kind.Exists() {
		return v.Get("thought").Bool() && v.Get("thoughtSignature").Exists()
	}
	return kind.Is("redacted_thinking") ||
		(kind.Is("thinking") || kind.Is("reasoning.text")) && len(v.Get("signature").Raw()) > len(`null`)
}

// Span is a judge's change to one string of a request.
type Span struct {
	Path       string // keys and indexes from the root, such as "messages.1.content"
	Start, End int    // in code points
	With       string
}

// Patch makes all of the changes, or none if one names no part of a string.
func (r *Request) Patch(spans []Span) error {
	var edits []Edit
	for _, s := range spans {
		v := r.root
		for step := range strings.SplitSeq(s.Path, ".") {
			if n, err := strconv.Atoi(step); err == nil && v.IsArray() {
				v = v.At(n)
			} else {
				v = v.Get(step)
			}
		}
		text := v.Bytes()
		if !v.IsString() || s.Start < 0 || s.Start > s.End || s.End > utf8.RuneCount(text) {
			return ErrSpan
		}
		edits = append(edits, v.Within([]Edit{{Start: runeOffset(text, s.Start), End: runeOffset(text, s.End), With: s.With}})...)
	}
	return r.apply(edits)
}

func runeOffset(text []byte, runes int) (offset int) {
	for range runes {
		_, size := utf8.DecodeRune(text[offset:])
		offset += size
	}
	return offset
}
