package guard

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
)

const (
	// ruleSecret refuses a secret on its way to a host that is not its own.
	ruleSecret = gateway.RuleScreened
	// smallBody is the size up to which a body is searched before the head
	// leaves, so that the origin learns nothing of a refused request.
	smallBody = 32 << 10
)

// screenName refuses a host name that holds a secret, which even its lookup
// would give away.
func (g *Guard) screenName(p *flow.Process, host string) flow.Decision {
	leak := g.vault.To(flow.Target{Host: host}, nil).Host()
	if leak == nil {
		return flow.Decision{Allow: true}
	}
	g.Raise(p, flow.Finding{Kind: flow.Secret, Host: cmp.Or(hostname.Domain(host), host), Blocked: true, Why: leak.Error()})
	return flow.Decision{Rule: ruleSecret}
}

func (s *stage) upload() secrets.Upload { return s.g.upload(s.x.Flow.Process, s.x.Target, s.declared) }

func (g *Guard) upload(p *flow.Process, t flow.Target, declared func() bool) secrets.Upload {
	return g.vault.To(t, declared).Unjudged(func() bool { return g.Who(p).Agent == "" })
}

// screen refuses a request whose head holds a secret, and sees to it that its
// body fails before one. A model call's body is searched once it is masked.
func (s *stage) screen(r *http.Request) error {
	up := s.upload()
	if leak := up.Check(r); leak != nil {
		return s.leaked(leak)
	}
	if s.model != nil && s.model.request != nil {
		return nil
	}
	plain := r.Body
	if up.Scan(r); r.Body == plain {
		return nil
	}
	searched := &screened{r: r.Body, leaked: s.leaked}
	r.Body = io.NopCloser(searched)
	if r.ContentLength < 0 || r.ContentLength > smallBody || r.Header["Expect"] != nil {
		s.streamed = searched
		return nil
	}
	body := bytes.NewBuffer(make([]byte, 0, r.ContentLength+bytes.MinRead))
	_, err := body.ReadFrom(r.Body)
	r.Body, s.renewing = io.NopCloser(body), s.renews(r, body.Bytes())
	return err
}

// screened turns the errors of a search into refusals.
type screened struct {
	r      io.Reader
	leaked func(*secrets.Leak) error

	begun   atomic.Bool
	cleared atomic.Int64
}

func (b *screened) Read(p []byte) (int, error) {
	b.begun.Store(true)
	n, err := b.r.Read(p)
	if err == nil || err == io.EOF {
		b.cleared.Add(int64(n))
		return n, err
	}
	if leak, ok := errors.AsType[*secrets.Leak](err); ok {
		return 0, b.leaked(leak)
	}
	if errors.Is(err, secrets.ErrOpaque) {
		return 0, overLimit(err)
	}
	return n, err
}

func (s *stage) leaked(leak *secrets.Leak) error {
	return s.refuseSecret(leak.Error(), leak.Hint(s.x.Target.Host))
}

func (s *stage) refuseSecret(what, hint string) error {
	s.g.Raise(s.x.Flow.Process, flow.Finding{
		Kind: flow.Secret, Host: s.x.Target.Host, Method: s.x.Target.Method, Blocked: true, Why: what + "; " + hint,
	})
	return s.refusal(ruleSecret, hint, what+", which may not go to "+s.x.Target.Host+"; to allow it, "+hint)
}

// ScreenStream implements [gateway.Screener].
func (g *Guard) ScreenStream(f *gateway.Flow, sent io.Reader) io.Reader {
	plain := io.NopCloser(sent)
	r := &http.Request{Body: plain, ContentLength: -1}
	if g.relayed(f).Scan(r); r.Body == plain {
		return sent
	}
	return &screened{r: r.Body, leaked: func(leak *secrets.Leak) error {
		g.leakedRaw(f, leak)
		return leak
	}}
}

// ScreenDatagram implements [gateway.Screener].
func (g *Guard) ScreenDatagram(f *gateway.Flow, data []byte) bool {
	leak := g.relayed(f).Message(data)
	if leak != nil {
		g.leakedRaw(f, leak)
	}
	return leak == nil
}

func (g *Guard) relayed(f *gateway.Flow) secrets.Upload {
	return g.upload(f.Process, f.Target(), func() bool {
		t, _ := g.relays.get(f)
		return t.Declared()
	})
}

func (g *Guard) leakedRaw(f *gateway.Flow, leak *secrets.Leak) {
	leak.Where = string(f.Proto) + " flow"
	g.Raise(f.Process, flow.Finding{Kind: flow.Secret, Host: f.Host, Blocked: true, Why: leak.Error() + "; " + leak.Hint(f.Host)})
}

// modelKeys are the fingerprints of the credentials in a model call, as the
// host will get them.
func (s *stage) modelKeys() (keys []saiddid.Key) {
	add := func(key string) {
		h := http.Header{"Authorization": {strings.TrimSpace(key)}}
		// A stand-in that stays one opens no account.
		stray := len(s.g.vault.Swap(s.x.Target, h).Stray) > 0
		if key = h.Get("Authorization"); key != "" && (!stray || strings.ContainsAny(key, " ,;")) {
			keys = append(keys, saiddid.Fingerprint(key))
		}
	}
	r := s.x.Request
	for _, v := range r.Header["Authorization"] {
		if _, credential, signed := strings.Cut(v, "Credential="); signed {
			v, _, _ = strings.Cut(credential, "/") // the rest changes with each request
		} else if _, token, ok := strings.Cut(v, " "); ok {
			v = token
		}
		add(v)
	}
	for _, name := range [...]string{"X-Api-Key", "Api-Key", "X-Goog-Api-Key"} {
		for _, v := range r.Header[name] {
			add(v)
		}
	}
	if r.URL != nil && r.URL.RawQuery != "" {
		for _, v := range r.URL.Query()["key"] {
			add(v)
		}
	}
	return keys
}
