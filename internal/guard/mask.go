package guard

import (
	"bytes"
	"sort"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/flow"
)

// maxSpellings bounds the encoded secrets that a run's requests can have masked.
// Past it, a request that holds another is refused.
const maxSpellings = 1024

// maskRequest returns a masked copy of r, if the model or the judge is to get
// one. It refuses a request that would still give a secret away.
func (s *stage) maskRequest(r *classify.Request, judged bool) (*classify.Request, error) {
	// Where the call is a finding, it is an upload like any other.
	if !s.declared() {
		if err := s.search(r); err != nil {
			return nil, err
		}
	}
	if !s.g.mask && !judged {
		return r, nil
	}
	masked := new(*r)
	clean, err := s.g.maskAll(masked)
	switch {
	case err != nil:
		return nil, overLimit(err)
	case !s.g.mask:
	case r.Signed && !bytes.Equal(r.JSON(), masked.JSON()):
		err = s.refuseSecret("the body holds a secret that cannot be masked under its AWS signature",
			"start the run with that AWS key in its environment, use a Bedrock API key, or set mask = false under [secrets]")
	case !clean: // in a part that cannot be edited
		err = s.search(masked)
	}
	return masked, err
}

func (s *stage) search(r *classify.Request) error {
	if leak := s.upload().Request(r); leak != nil {
		return s.leaked(leak)
	}
	return nil
}

// maskAll masks the secrets in r, in base64 and other encodings too: refusing
// such a request would end the conversation, since every later one repeats it.
// clean means that the first pass left nothing.
func (g *Guard) maskAll(r *classify.Request) (clean bool, err error) {
	nobody := g.vault.To(flow.Target{}, nil)
	holds := func(text []byte) bool { return nobody.Message(text) != nil }
	if err := g.vault.Mask(r); err != nil || nobody.Request(r) == nil {
		return true, err
	}
	found := map[string]bool{}
	err = r.Rewrite(func(text []byte) []classify.Edit {
		for len(found) < maxSpellings {
			start, end := firstSpan(text, holds)
			if end == 0 {
				break
			}
			found[string(text[start:end])], text = true, text[end:]
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	for spelling := range found {
		if g.spellings.Add(1) <= maxSpellings {
			// It needs a token and nothing else: the secret that it spells still
			// says where it may go, and Source keeps this from widening that.
			g.vault.Add(secrets.Secret{Value: spelling, Hosts: anywhere{}, Issued: true, Source: "a model request"})
		}
	}
	return false, g.vault.Mask(r)
}

// firstSpan finds the first and shortest part of text that holds a secret, or
// returns zeros. Its cost goes with how far that lies, not with all of text.
func firstSpan(text []byte, holds func([]byte) bool) (start, end int) {
	for end = min(256, len(text)); !holds(text[:end]); end = min(2*end, len(text)) {
		if end == len(text) {
			return 0, 0
		}
	}
	end = sort.Search(end, func(i int) bool { return holds(text[:i]) })
	return sort.Search(end, func(i int) bool { return !holds(text[i+1 : end]) }), end
}

type anywhere struct{}

func (anywhere) Contains(string, uint16) bool { return true }
