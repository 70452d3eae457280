package gateway

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

const errProxyURL failure = "the host's HTTPS_PROXY or HTTP_PROXY is not an http or https URL"

// proxyFunc returns the host's proxy for a destination, or nil to dial directly.
type proxyFunc func(scheme, host string, port uint16) (*url.URL, error)

func hostProxy(getenv func(string) string) proxyFunc {
	get := func(name string) string {
		return strings.TrimSpace(cmp.Or(getenv(strings.ToLower(name)), getenv(name)))
	}
	cfg := httpproxy.Config{HTTPProxy: get("HTTP_PROXY"), HTTPSProxy: get("HTTPS_PROXY"), NoProxy: get("NO_PROXY")}
	if all := get("ALL_PROXY"); strings.HasPrefix(all, "http") {
		cfg.HTTPProxy, cfg.HTTPSProxy = cmp.Or(cfg.HTTPProxy, all), cmp.Or(cfg.HTTPSProxy, all)
	}
	if cfg.HTTPProxy == "" && cfg.HTTPSProxy == "" {
		return func(string, string, uint16) (*url.URL, error) { return nil, nil }
	}
	choose := cfg.ProxyFunc()
	return func(scheme, host string, port uint16) (*url.URL, error) {
		u, err := choose(&url.URL{Scheme: scheme, Host: joinAuthority(host, port)})
		if err != nil || u != nil && u.Scheme != "http" && u.Scheme != "https" {
			return nil, errProxyURL
		}
		return u, nil
	}
}

func (g *Gateway) behindProxy(host string) bool {
	secure, _ := g.proxyFor("https", host, 443)
	plain, _ := g.proxyFor("http", host, 80)
	return secure != nil || plain != nil
}

// resolveBriefly does not wait for a resolver that is silent about outside names.
func (g *Gateway) resolveBriefly(f *Flow) []netip.Addr {
	found := make(chan []netip.Addr, 1)
	go func() {
		addrs, _ := g.resolveFor(f.Process, f.Host, f.Port)
		found <- addrs
	}()
	select {
	case addrs := <-found:
		return addrs
	case <-time.After(dialStagger):
		return nil
	}
}

// dialProxy connects to the host's proxy, and returns what to ask it for.
func (s *session) dialProxy(ctx context.Context, proxy *url.URL) (l *link, authority string, err error) {
	// The proxy picks the address, so any that we know to be forbidden is one too many.
	var addrs []netip.Addr
	if !s.bare() {
		addrs = s.g.resolveBriefly(s.flow)
	} else if addrs, err = s.candidates(); err != nil {
		return nil, "", err
	}
	if _, denial := s.permit(addrs); denial != nil {
		return nil, "", denial
	}

	port := defaultPort(proxy.Scheme)
	if n, err := strconv.ParseUint(proxy.Port(), 10, 16); err == nil {
		port = uint16(n)
	}
	found, err := s.g.resolve(proxy.Hostname())
	if err == nil {
		targets := make([]netip.AddrPort, len(found))
		for i, a := range found {
			targets[i] = netip.AddrPortFrom(a, port)
		}
		l, err = s.g.dialFirst(ctx, "tcp", targets)
	}
	if err == nil && proxy.Scheme == "https" {
		_, err = s.g.secure(ctx, l, proxy.Hostname(), nil)
	}
	if err != nil {
		why, _ := explain(err, "")
		return nil, "", failure("the host's proxy cannot be reached: " + why)
	}
	return &link{stream: l.stream}, joinAuthority(s.flow.Host, s.flow.Port), nil
}

// tunnel reaches the flow's destination through the host's proxy.
func (s *session) tunnel(ctx context.Context, proxy *url.URL) (*link, error) {
	l, authority, err := s.dialProxy(ctx, proxy)
	if err != nil {
		return nil, err
	}
	l.within(dialTimeout)
	defer l.within(0)
	r := newWire(l.stream)
	fmt.Fprintf(r.w, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", authority)
	r.writeProxyAuth(proxy)
	r.writeStrings("\r\n")
	var resp *http.Response
	if err = r.w.Flush(); err == nil {
		resp, err = r.readResponse(&http.Request{Method: http.MethodConnect}) //nolint:bodyclose // the body is the tunnel
	}
	if err == nil && resp.StatusCode/100 != 2 {
		err = failure("the host's proxy answered " + strconv.Itoa(resp.StatusCode))
	}
	if err != nil {
		l.drop()
		return nil, err
	}
	r.unbuffer()
	return l, nil
}

func (c *wire) writeProxyAuth(proxy *url.URL) {
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		login := base64.StdEncoding.EncodeToString([]byte(proxy.User.Username() + ":" + password))
		c.writeField("Proxy-Authorization", "Basic "+login)
	}
}

func defaultPort(scheme string) uint16 {
	if scheme == "https" {
		return 443
	}
	return 80
}
