package gateway

import (
	"cmp"
	"net/http"
	"net/netip"
	"strings"

	"github.com/rontye/rontye/flow"
)

// maxTunnels limits CONNECT within CONNECT.
const maxTunnels = 4

// route takes a CONNECT or absolute-form request. The gateway is itself the
// proxy that the client asked for: the request is a flow to the host that it
// names, and the address that the client dialled is never reached. route returns
// that flow, or nil once it has served a tunnel.
func (c *http1Client) route(r *http.Request) (*session, error) {
	tunnel, scheme := r.Method == http.MethodConnect, r.URL.Scheme
	target := r.RequestURI
	r.RequestURI = ""
	host, port, ok := splitAuthority(r.URL.Host)
	if !ok || tunnel && (port == 0 || r.ContentLength != 0 || c.s.depth >= maxTunnels) || !tunnel && scheme != "http" && scheme != "https" {
		return c.s, errMalformed
	}
	port = cmp.Or(port, defaultPort(scheme))
	delete(r.Header, "Proxy-Authorization")
	delete(r.Header, "Proxy-Connection")
	if !c.s.proxied {
		c.s.proxied = true
		c.s.g.guard.Report(Proxied{c.s.at.Host})
	}
	s, own := c.s.child(host, port), c.s.g.cfg.Endpoint.at(host, port)
	if tunnel {
		c.endAsked()
		if s.begin(); !s.decision.Allow && !own {
			c.asked = s
			return s, nil
		}
		s.flow = nil // what the tunnel carries is decided in its turn
		c.writeStrings("HTTP/1.1 200 OK\r\n\r\n")
		if c.w.Flush() == nil {
			c.unbuffer()
			s.run(c.stream)
		}
		return nil, nil
	}

	if r.RequestURI = originForm(target); own {
		return c.rebase(r), nil
	}
	return c.ask(s, scheme), nil
}

// ask returns the flow for a request to s: the last request's, if that went to
// the same place.
func (c *http1Client) ask(s *session, scheme string) *session {
	if scheme == "https" {
		s.at.Proto, s.secure, s.serverName = flow.TLS, true, s.at.Host
	}
	if c.asked == nil || c.asked.at != s.at {
		c.endAsked()
		c.asked = s
	}
	return c.asked
}

// originForm cuts scheme and authority off a URL, and leaves the rest as sent.
func originForm(absolute string) string {
	_, rest, _ := strings.Cut(absolute, "//")
	i := strings.IndexAny(rest, "/?")
	switch {
	case i < 0:
		return "/"
	case rest[i] == '?':
		return "/" + rest[i:]
	}
	return rest[i:]
}

func (c *http1Client) endAsked() {
	if c.asked != nil {
		c.asked.end()
		c.asked = nil
	}
}

// child is a flow that the same process asks for by name or address.
func (s *session) child(host string, port uint16) *session {
	child := &session{g: s.g, at: Flow{Process: s.at.Process, Proto: flow.TCP, Host: host, Port: port}}
	if addr, err := netip.ParseAddr(host); err == nil {
		child = s.g.newSession(s.at.Process, netip.AddrPortFrom(addr, port))
	}
	child.depth = s.depth + 1
	return child
}
