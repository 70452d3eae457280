package gateway

import (
	"cmp"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/rontye/rontye/flow"
)

// Endpoint is an address at which clients mean to reach the gateway itself, as
// their HTTP proxy or as the base URL of a service. It speaks HTTP/1 only.
type Endpoint struct {
	Addr netip.AddrPort
	// Route says where a request that is not a proxy's is meant to go. Its error
	// is shown to the client.
	Route func(p *flow.Process, r *http.Request) (Route, error)
}

// Route leads a request on from an Endpoint. It is then a flow to Base's host,
// and is decided like any other.
type Route struct {
	// Base is an http or https URL.
	Base *url.URL
	// Rest is the path and query to put after it.
	Rest string
	// Codec is passed on as the Exchange's.
	Codec string
}

// at reports whether a host and port name the endpoint.
func (e Endpoint) at(host string, port uint16) bool {
	return e.Addr.IsValid() && port == e.Addr.Port() && (host == e.Addr.Addr().String() || isLocalhost(host))
}

// rebase takes a request that was made of the endpoint. It returns the flow that
// is to carry it, or nil once it has answered that there is none.
func (c *http1Client) rebase(r *http.Request) *session {
	route, err := c.s.g.cfg.Endpoint.Route(c.s.at.Process, r)
	if err != nil {
		text := "rontye: " + err.Error() + "\n"
		c.writeStrings("HTTP/1.1 421 Misdirected Request\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n",
			"Content-Length: ", strconv.Itoa(len(text)), "\r\n\r\n")
		if r.Method != http.MethodHead {
			_, _ = io.WriteString(c.w, text)
		}
		_ = c.w.Flush()
		c.linger()
		return nil
	}
	base := route.Base
	host, port, _ := splitAuthority(base.Host) // the guard refuses an empty one
	r.Host, r.RequestURI = base.Host, joinTarget(base, route.Rest)
	if u, err := url.ParseRequestURI(r.RequestURI); err == nil {
		r.URL = u
	}
	s := c.ask(c.s.child(host, cmp.Or(port, defaultPort(base.Scheme))), base.Scheme)
	s.codec = route.Codec
	return s
}

// joinTarget puts a path and query after a base URL's. Segments that end the one
// and begin the other count once, so that "/v1" may be written on both sides.
func joinTarget(base *url.URL, rest string) string {
	rest, query, asks := strings.Cut(rest, "?")
	path := strings.TrimRight(base.EscapedPath(), "/")
	for i := range len(path) {
		if path[i] == '/' && strings.HasPrefix(rest+"/", path[i:]+"/") {
			path = path[:i]
			break
		}
	}
	path = cmp.Or(path+rest, "/")
	switch {
	case base.RawQuery != "" && query != "":
		return path + "?" + base.RawQuery + "&" + query
	case base.RawQuery != "" || asks:
		return path + "?" + base.RawQuery + query
	}
	return path
}
