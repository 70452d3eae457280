package secrets

import (
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify"
)

// A token needs no quoting in JSON, a URL or a shell.
const (
	tokenPrefix = "RONTYE_SECRET_"
	tokenLength = len(tokenPrefix) + 12
)

// ErrTooMany means that a request took the run past [MaxLearnt].
var ErrTooMany = errors.New("too many distinct secrets in this run's model requests")

func (v *Vault) token(value string) string {
	return (tokenPrefix + hex.EncodeToString(v.derive("token", value)))[:tokenLength]
}

// Mask replaces each secret in a model request by its token. After an error
// the request must not be sent.
func (v *Vault) Mask(r *classify.Request) error {
	// A secret that one string gives away may stand bare in another.
	for range 2 {
		f := finder{vault: v, index: v.current()}
		if err := f.index.cleared.Rewrite(r, f.find); err != nil {
			return err
		}
		if f.full {
			return ErrTooMany
		}
		if v.index.Load() == f.index {
			break
		}
	}
	return nil
}

// Find returns the edits that mask one text, for [classify.Request.Rewrite].
// What it detects is known from then on. Prefer Mask for a whole request.
func (v *Vault) Find(text []byte) []classify.Edit {
	f := finder{vault: v, index: v.current()}
	return f.find(text)
}

type finder struct {
	vault *Vault
	index *index
	full  bool
}

func (f *finder) find(text []byte) []classify.Edit {
	if len(text) < minLength {
		return nil
	}
	// An edit to nothing marks a stand-in, which shields what it overlaps.
	var edits []classify.Edit
	for start, n := range f.index.plain().all(text) {
		e := classify.Edit{Start: start, End: start + len(n.text)}
		if n.entry != nil {
			e.With = n.entry.token
		}
		edits = append(edits, e)
	}
	edits = disjoint(edits)
	found := len(edits)
	for _, h := range Detect(text) {
		i, _ := slices.BinarySearchFunc(edits[:found], h.End, func(e classify.Edit, end int) int { return e.End - end })
		if i < found && edits[i].Start <= h.Start {
			continue
		}
		edit := classify.Edit{Start: h.Start, End: h.End}
		if e := f.vault.learn(text[h.Start:h.End], h.Kind, h.rank, h.hosts); e != nil {
			edit.With = e.token
		} else {
			edit.With, f.full = f.vault.token(string(text[h.Start:h.End])), true
		}
		edits = append(edits, edit)
	}
	return slices.DeleteFunc(disjoint(edits), func(e classify.Edit) bool { return e.With == "" })
}

// disjoint sorts edits, and of those that overlap keeps the first and longest.
func disjoint(edits []classify.Edit) []classify.Edit {
	if len(edits) < 2 {
		return edits
	}
	slices.SortFunc(edits, func(a, b classify.Edit) int {
		if a.Start != b.Start {
			return a.Start - b.Start
		}
		return b.End - a.End
	})
	kept := edits[:1]
	for _, e := range edits[1:] {
		if e.Start >= kept[len(kept)-1].End {
			kept = append(kept, e)
		}
	}
	return kept
}

// Restore implements [classify.Restorer]. A token that this vault does not know
// stays as it is.
func (v *Vault) Restore(s string) string {
	if !strings.Contains(s, tokenPrefix) {
		return s
	}
	v.load()
	v.mu.Lock()
	defer v.mu.Unlock()
	var out strings.Builder
	for {
		i := strings.Index(s, tokenPrefix)
		if i < 0 || len(s)-i < tokenLength {
			return out.String() + s
		}
		e := v.tokens[s[i:i+tokenLength]]
		if e == nil {
			out.WriteString(s[:i+len(tokenPrefix)])
			s = s[i+len(tokenPrefix):]
			continue
		}
		// Whatever the model can put into a command is kept from leaving.
		if e.restored = true; e.rank == unblocked {
			v.put(e.value, e.name, detected, nil, false)
		}
		out.WriteString(s[:i])
		out.WriteString(e.value)
		s = s[i+tokenLength:]
	}
}

// Partial implements [classify.Restorer].
func (v *Vault) Partial(s string) int {
	for i := max(0, len(s)-tokenLength+1); i < len(s); i++ {
		if s[i] != tokenPrefix[0] {
			continue
		}
		digits, whole := strings.CutPrefix(s[i:], tokenPrefix)
		if whole && strings.Trim(digits, "0123456789abcdef") == "" || strings.HasPrefix(tokenPrefix, s[i:]) {
			return len(s) - i
		}
	}
	return 0
}
