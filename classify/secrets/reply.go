package secrets

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/jsontree"
	"github.com/rontye/rontye/flow"
)

type readCloser struct {
	io.Reader
	io.Closer
}

type failed struct{ err error }

func (f failed) Read([]byte) (int, error) { return 0, f.err }

// Hide puts the stand-ins back where a response echoes what was swapped in.
// Compressed text comes out decoded. It does nothing if nothing was swapped.
func (s Swapped) Hide(r *http.Response) {
	e := &echo{src: r.Body, pairs: s.echoes()}
	resized := false
	for _, pair := range e.pairs {
		resized = resized || len(pair[0]) != len(pair[1])
		for _, values := range r.Header {
			for i := range values {
				values[i] = strings.ReplaceAll(values[i], string(pair[0]), string(pair[1]))
			}
		}
	}
	if e.pairs == nil || r.Body == nil || r.Body == http.NoBody || r.StatusCode == http.StatusSwitchingProtocols {
		return
	}
	kind := r.Header.Get("Content-Type")
	text := kind == "" || strings.HasPrefix(kind, "text/") || strings.Contains(kind, "json") || strings.Contains(kind, "xml") || kind == "message/http"
	if decode := classify.Decoder(r.Header); decode != nil && text && r.StatusCode != http.StatusPartialContent {
		e.src, resized = decode(r.Body), true
		r.Header.Del("Content-Encoding")
	}
	if resized {
		r.ContentLength = -1
		r.Header.Del("Content-Length")
	}
	// A binary stream may pause on any byte, and its client may be waiting for it.
	e.prompt = !text && r.ContentLength < 0
	r.Body = readCloser{e, r.Body}
}

// Hider returns Hide for whole messages.
func (s Swapped) Hider() func(message []byte) []byte {
	pairs := s.echoes()
	return func(message []byte) []byte { return replaceAll(message, pairs) }
}

// echoes pairs each spelling of a swapped value with its stand-in.
func (s Swapped) echoes() (pairs [][2][]byte) {
	for secret, standIn := range s.back {
		if !Strong(secret) {
			continue // replacing a common word would corrupt the reply
		}
		for _, spelled := range []string{secret, url.QueryEscape(secret), strings.ReplaceAll(jsontree.Escape(secret), "/", `\/`)} {
			if !slices.ContainsFunc(pairs, func(p [2][]byte) bool { return string(p[0]) == spelled }) {
				pairs = append(pairs, [2][]byte{[]byte(spelled), []byte(standIn)})
			}
		}
	}
	return pairs
}

func replaceAll(data []byte, pairs [][2][]byte) []byte {
	for _, pair := range pairs {
		if bytes.Contains(data, pair[0]) {
			data = bytes.ReplaceAll(data, pair[0], pair[1])
		}
	}
	return data
}

// echo replaces text in a stream.
type echo struct {
	src    io.Reader
	pairs  [][2][]byte
	prompt bool // do not wait on a short start of a match
	buf    []byte
	ready  []byte
	held   []byte
	err    error
}

func (e *echo) Read(p []byte) (int, error) {
	for len(e.ready) == 0 && len(p) > 0 {
		if e.err != nil {
			return 0, e.err
		}
		var n int
		n, e.err = e.src.Read(p)
		data := p[:n]
		if len(e.held) > 0 {
			e.buf = append(append(e.buf[:0], e.held...), data...)
			data = e.buf
		}
		data = replaceAll(data, e.pairs)
		hold := 0
		for _, pair := range e.pairs {
			hold = max(hold, overlap(data, pair[0]))
		}
		if e.err != nil || e.prompt && hold < gram {
			hold = 0
		}
		e.held = append(e.held[:0], data[len(data)-hold:]...)
		data = data[:len(data)-hold]
		if len(data) > 0 && &data[0] == &p[0] {
			return len(data), nil
		}
		e.ready = data
	}
	n := copy(p, e.ready)
	e.ready = e.ready[n:]
	return n, nil
}

// overlap is the length of the longest suffix of data that text extends.
func overlap(data, text []byte) int {
	for i := max(0, len(data)-len(text)+1); i < len(data); i++ {
		if data[i] == text[0] && bytes.HasPrefix(text, data[i:]) {
			return len(data) - i
		}
	}
	return 0
}

// Learn adds the tokens that a response issues, as in OAuth, before the client
// has them. It reads the body only of a small reply from a path that speaks of
// tokens or logins, and leaves it as it was. It returns the tokens.
func (v *Vault) Learn(t flow.Target, r *http.Response) (tokens []string) {
	const limit = 64 << 10
	// A GET of unknown length may be a watch that never ends.
	if r.StatusCode/100 != 2 || r.ContentLength > limit || r.Body == nil || r.ContentLength < 0 && t.Method != http.MethodPost {
		return nil
	}
	kind, path := r.Header.Get("Content-Type"), strings.ToLower(t.Path)
	form := strings.HasPrefix(kind, "application/x-www-form-urlencoded")
	if !form && !strings.HasPrefix(kind, "application/json") ||
		!slices.ContainsFunc([]string{"token", "auth", "login", "signin"}, func(w string) bool { return strings.Contains(path, w) }) {
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, limit))
	var rest io.Reader = r.Body
	if err != nil {
		rest = failed{err}
	}
	r.Body = readCloser{io.MultiReader(bytes.NewReader(body), rest), r.Body}
	plain, undecoded := classify.Decode(r.Header, body)
	if undecoded != nil {
		return nil
	}
	var field func(string) string
	if form {
		values, _ := url.ParseQuery(string(plain))
		field = values.Get
	} else {
		root, _ := jsontree.Parse(plain)
		field = func(name string) string { return root.Get(name).Str() }
	}
	for _, name := range []string{"access_token", "refresh_token", "id_token", "accessToken", "refreshToken", "token"} {
		if token := field(name); len(token) >= 2*minLength && Strong(token) {
			if e := v.learn([]byte(token), "a token that a server issued", issued, oneHost(t.Host)); e != nil {
				v.mu.Lock()
				e.served = true
				v.mu.Unlock()
			}
			tokens = append(tokens, token)
		}
	}
	return tokens
}
