package secrets

import (
	"io"
	"net/http"
	"strings"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/flow"
)

// Leak is a secret on its way to a host that is not its own. It is an error,
// and holds nothing of the value.
type Leak struct {
	// Name is the secret's variable or setting, or if it was Detected its kind,
	// such as "a GitHub token".
	Name     string
	Detected bool
	// Issued marks the weaker class, which only undeclared hosts are denied.
	Issued bool
	// Where is "host name", "URL", "header", "body" or "message".
	Where string
}

func (l *Leak) Error() string { return "the " + l.Where + " holds " + l.Name }

// Hint says how to let the secret go to host.
func (l *Leak) Hint(host string) string {
	if l.Detected {
		return "put it in a variable NAME, and " + BindHint("NAME", host)
	}
	return BindHint(l.Name, host)
}

// BindHint says how to make host one of a variable's own.
func BindHint(name, host string) string {
	if span([]byte(name), 0, isWord) < len(name) {
		name = `"` + name + `"`
	}
	return "add " + name + ` = ["` + host + `"] under [secrets.bind]`
}

// Upload looks at what is sent to one destination.
type Upload struct {
	vault    *Vault
	to       flow.Target
	declared func() bool
	unjudged func() bool
}

// To starts on what is sent to t. Tokens that a server issued may go there if
// declared says so. It is asked only when one is met, from any goroutine; nil
// means no.
func (v *Vault) To(t flow.Target, declared func() bool) Upload {
	return Upload{vault: v, to: t, declared: declared}
}

// Unjudged lets the tokens that [Vault.Learn] saw go anywhere if is says that no
// host is undeclared for the sender. It is asked like declared.
func (u Upload) Unjudged(is func() bool) Upload {
	u.unjudged = is
	return u
}

// first returns a secret in text that may not go. A push carries whatever the
// repository holds, so it is let off for what was only ever seen in a file.
func (u Upload) first(m *matcher, text []byte, where string, push bool) *Leak {
	for _, n := range m.all(text) {
		u.vault.mu.RLock()
		e := n.entry
		own := e.ownedBy(u.to) || push && e.rank < known && !e.restored
		l := Leak{e.name, e.rank < known, e.rank == issued, where}
		served := l.Issued && e.served
		u.vault.mu.RUnlock()
		if served && !own && u.unjudged != nil {
			own = u.unjudged()
		}
		if !own && (!l.Issued || u.declared == nil || !u.declared()) {
			return new(l)
		}
	}
	return nil
}

// search looks at a text as it is and as w reads it, since a secret may hold
// what looks like an escape.
func (u Upload) search(m *matcher, w *view, text []byte, where string, push bool) *Leak {
	w.read(text)
	l := u.first(m, text, where, push)
	if l == nil && len(w.text) < len(text) {
		l = u.first(m, w.text, where, push)
	}
	return l
}

// Host checks the destination's name, as must be done before it is looked up.
func (u Upload) Host() *Leak {
	var buf [256]byte
	return u.first(u.vault.current().labels(), squeeze(buf[:0], u.to.Host), "host name", false)
}

// Check checks a request's host name, URL and header. Call it before Swap.
func (u Upload) Check(r *http.Request) *Leak {
	m := u.vault.current().encoded()
	if len(m.needles) == 0 {
		return nil
	}
	if l := u.Host(); l != nil {
		return l
	}
	uri := r.RequestURI
	if uri == "" {
		uri = r.URL.RequestURI()
	}
	var w view
	text := append(append(make([]byte, 0, 512), r.Method...), uri...)
	if l := u.search(m, &w, text, "URL", false); l != nil {
		return l
	}
	// The names of a trailer are announced in the head.
	if len(r.Trailer) > 0 {
		if l := u.header(m, &w, text[:0], r.Trailer); l != nil {
			return l
		}
	}
	return u.header(m, &w, append(append(text[:0], r.Host...), 0), r.Header)
}

// usualName reports whether a field's name is a few words. Such a name is not
// searched, since a setting like TOKEN_HEADER holds one.
func usualName(name string) bool {
	const maxName, maxWord = 24, len("Authorization")
	word := 0
	for i := range len(name) {
		if word++; name[i] == '-' {
			word = 0
		} else if word > maxWord || !isLower(name[i]|0x20) {
			return false
		}
	}
	return len(name) <= maxName
}

func (u Upload) header(m *matcher, w *view, text []byte, h http.Header) *Leak {
	for name, values := range h {
		// A name has lost its letter case.
		if !usualName(name) {
			if l := u.first(u.vault.current().labels(), squeeze(nil, name), "header", false); l != nil {
				return l
			}
		}
		for _, value := range values {
			text = append(append(text, value...), 0)
		}
	}
	return u.search(m, w, text, "header", false)
}

// Message checks bytes that are at hand whole, such as a WebSocket message or
// a datagram.
func (u Upload) Message(data []byte) *Leak {
	m := u.vault.current().encoded()
	if len(m.needles) == 0 {
		return nil
	}
	return u.search(m, new(view), data, "message", false)
}

// Request checks a model request's body. What no host would be refused is
// remembered, so a conversation's history is searched once.
func (u Upload) Request(r *classify.Request) (leak *Leak) {
	ix, w := u.vault.current(), new(view)
	m, nobody := ix.encoded(), Upload{vault: u.vault}
	switch {
	case len(m.needles) == 0:
		return nil
	case ix.quoted:
		return u.search(m, w, r.JSON(), "body", false)
	}
	ix.cleared.Search(r, func(json []byte) bool {
		found := nobody.search(m, w, json, "body", false) != nil
		if found && leak == nil {
			leak = u.search(m, w, json, "body", false)
		}
		return found
	})
	return leak
}

// Scan replaces the request's body by one that gives the same bytes, but fails
// with a *[Leak] before the first byte of a secret. It looks inside gzip, zstd,
// deflate and br, and at the trailer. Memory does not grow with the body.
func (u Upload) Scan(r *http.Request) {
	if r.Body == nil || r.Body == http.NoBody {
		return
	}
	m := u.vault.current().encoded()
	if len(m.needles) == 0 {
		return
	}
	push := strings.HasSuffix(u.to.Path, "/git-receive-pack")
	raw := &scanner{sieve: sieve{upload: u, matcher: m, push: push}, src: r.Body, live: r.ContentLength < 0}
	raw.atEnd = func() *Leak { return u.header(m, new(view), nil, r.Trailer) }
	var body io.Reader = raw
	if decode := classify.Decoder(r.Header); decode != nil {
		body = newInflater(raw, decode, sieve{upload: u, matcher: m, push: push})
	}
	r.Body = readCloser{body, r.Body}
}
