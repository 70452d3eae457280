package gateway

import (
	"cmp"
	"crypto/tls"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rontye/rontye/flow"
	peek "github.com/rontye/rontye/tls"
)

const (
	protoHTTP1 = "http/1.1"
	protoH2    = "h2"

	// Many clients just hang up on a certificate that they do not trust, and some
	// only look at it after the handshake, which takes them less than verifyTime.
	distrustGuess = "the client broke off the TLS handshake; it may not trust rontye's CA"
	verifyTime    = 500 * time.Millisecond
)

// offer carries one handshake's settings to the shared configuration.
type offer struct {
	*stream
	config *tls.Config
}

// serverConfig is shared by all flows, so that they share its ticket keys.
func serverConfig() *tls.Config {
	return &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
		return h.Conn.(offer).config, nil
	}}
}

// serveTLS decides a flow by its ClientHello, and relays or decrypts it.
func (s *session) serveTLS(c *stream) {
	s.at.Proto = flow.TLS
	c.within(headTimeout)
	hello, raw, err := peek.ReadHello(c)
	c.unread(raw)
	name, valid := cleanHost(hello.ServerName)
	if err != nil || !valid && hello.ServerName != "" {
		s.denial = flow.Decision{Rule: RuleMalformed}
		s.begin()
		s.refuse(c, s.decision)
		return
	}
	if s.name(name); s.decision.Allow && s.decision.Passthrough {
		// The server would go by a name that we cannot see. A hello that only
		// pretends to hide one looks the same.
		if hello.Encrypted && s.g.cfg.RealNames == nil { // a whole machine's browsers cannot be told to stop
			s.refuse(c, flow.Decision{Rule: RuleECH, Hint: "turn off Encrypted ClientHello in the client, or take the host out of passthrough"})
			return
		}
		c.within(0)
		s.passThrough(c)
		return
	}
	s.secure = true
	inner := s.terminate(c, hello.Protocols)
	if inner == nil {
		return
	}
	defer inner.Close()
	// A protocol that is not HTTP is offered to the origin by the client's name for it.
	if own := s.protocol != "" && s.protocol != protoH2 && s.protocol != protoHTTP1; own && s.decision.Allow && !s.passes([]byte(s.protocol)) {
		s.refuse(inner, flow.Decision{Rule: RuleScreened})
		return
	}
	if s.protocol == protoDoT || s.protocol == "" && s.at.Port == dotPort {
		s.serveDoT(inner)
	} else {
		s.serve(inner)
	}
}

// name begins the flow under the name in its ClientHello, which may be empty.
func (s *session) name(sni string) {
	agrees := s.claim(sni)
	if s.begin(); !agrees {
		s.decision = s.fronted(sni, s.at.Host)
	}
	s.serverName = cmp.Or(sni, s.at.Host)
}

// trusting holds the clients that have spoken through our certificate for a host,
// so that a spare connection which they drop is not taken for distrust.
type trusting struct {
	mu   sync.Mutex
	seen map[Flow]bool
}

func (t *trusting) add(f Flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seen == nil || len(t.seen) >= maxReported {
		t.seen = map[Flow]bool{}
	}
	t.seen[Flow{Process: f.Process, Host: f.Host}] = true
}

func (t *trusting) has(f Flow) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.seen[Flow{Process: f.Process, Host: f.Host}]
}

// distrusted reports a flow whose client would not go on with our certificate.
func (s *session) distrusted(why string) {
	o := Opened{Decision: s.decision}
	if s.decision.Allow {
		o.Error, o.Hint = why, passthroughHint(s.flow.Host)
	}
	s.open(o)
}

func (s *session) passThrough(c *stream) {
	if d := s.admit(); !d.Allow {
		s.refuse(c, d)
	} else if up := s.openRaw(c, true); up != nil {
		down := &leg{stream: c}
		splice(down, &leg{stream: up.stream})
		s.bytesUp = down.sent
	}
}

// terminate shakes hands as the origin. If that fails, it reports why and
// returns nil.
func (s *session) terminate(c *stream, protocols []string) *stream {
	leaf, err := s.g.cfg.CA.Leaf(s.serverName, s.g.cfg.Now())
	if err != nil {
		s.open(Opened{Decision: s.decision, Error: "no certificate can be made for this name"})
		return nil
	}
	config := &tls.Config{
		Certificates: []tls.Certificate{*leaf},
		// This leg never leaves the machine, so it can do without the cost of
		// a post-quantum exchange.
		CurvePreferences:            []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521},
		DynamicRecordSizingDisabled: true,
	}
	if s.protocol = chooseProtocol(protocols); s.protocol != "" {
		config.NextProtos = []string{s.protocol}
	}
	conn := tls.Server(offer{c, config}, s.g.serverTLS)
	if err := conn.Handshake(); err != nil {
		if strings.Contains(alert(err), "certificate") {
			s.distrusted("the client rejected rontye's CA")
		} else {
			s.distrusted(distrustGuess)
		}
		return nil
	}
	return c.wrap(conn)
}

// chooseProtocol answers ALPN before the origin has been asked. Either version
// of HTTP can be carried to any origin; another protocol is offered on as it is.
func chooseProtocol(offered []string) string {
	switch {
	case slices.Contains(offered, protoH2):
		return protoH2
	case slices.Contains(offered, protoHTTP1):
		return protoHTTP1
	case len(offered) > 0:
		return offered[0]
	}
	return ""
}
