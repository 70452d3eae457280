package secrets

import (
	"strings"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/jsontree"
)

// Scrubbed takes the place of a secret in the record.
const Scrubbed = "[secret]"

// Scrub takes secrets out of a string for the record: detected ones, and known
// ones in any encoding or letter case, however punctuation splits them.
func (v *Vault) Scrub(s string) string {
	if len(s) < minLength {
		return s
	}
	ix := v.current()
	var edits []classify.Edit
	cut := func(start, end int) { edits = append(edits, classify.Edit{Start: start, End: end, With: Scrubbed}) }
	text := []byte(s)
	for _, h := range Detect(text) {
		cut(h.Start, h.End)
	}
	for start, n := range ix.plain().all(text) {
		if n.entry != nil {
			cut(start, start+len(n.text))
		}
	}
	if strings.ContainsAny(s, `%\`) {
		w := view{mapped: true}
		w.read(text)
		for start, n := range ix.encoded().all(w.text) {
			cut(w.source(start), w.source(start+len(n.text)))
		}
		ix.labelled(string(w.text), func(start, end int) { cut(w.source(start), w.source(end)) })
	}
	ix.labelled(s, cut)
	if edits == nil {
		return s
	}
	s = string(jsontree.Apply(text, edits))
	for strings.Contains(s, Scrubbed+Scrubbed) {
		s = strings.ReplaceAll(s, Scrubbed+Scrubbed, Scrubbed)
	}
	return s
}

// labelled finds the secrets among the letters and digits of s.
func (ix *index) labelled(s string, found func(start, end int)) {
	var places []int // of the letters and digits in s
	var buf [256]byte
	for start, n := range ix.labels().all(squeeze(buf[:0], s)) {
		if places == nil {
			for i := range len(s) {
				if isAlnum(s[i]) {
					places = append(places, i)
				}
			}
		}
		found(places[start], places[start+len(n.text)-1]+1)
	}
}
