package gateway

import (
	"bufio"
	"context"
	stdtls "crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/tls"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	worldAddr   = "192.0.2.1" // where every name resolves to
	guardedAddr = "192.0.2.9" // but for this one of inward.test, which the guard refuses
)

// rig is a gateway between real loopback sockets. It is also its guard, its
// resolver, and a dialer that reaches only the listeners of the test. The first
// label of a name says how it is treated.
type rig struct {
	testing.TB
	g       *Gateway
	ca      *tls.CA // the run's
	worldCA *tls.CA
	front   *net.TCPListener
	process *flow.Process
	stage   func(*Exchange) Stage
	discard bool

	accepting sync.Mutex
	mu        sync.Mutex
	ports     map[uint16]string
	outcomes  []Outcome
	queries   []string
	dials     []netip.AddrPort
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func roots(ca *tls.CA) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(ca.PEM())
	return pool
}

func newRig(t testing.TB, env ...string) *rig {
	r := &rig{TB: t, ca: must(tls.NewCA()), worldCA: must(tls.NewCA()), process: &flow.Process{PID: 7}, ports: map[uint16]string{}}
	r.front = must(net.Listen("tcp", "127.0.0.1:0")).(*net.TCPListener)
	r.g = New(Config{
		Guard: r, CA: r.ca, Resolver: r, Dial: r.dialWorld,
		Roots: func() *x509.CertPool { return roots(r.worldCA) },
		Getenv: func(name string) string {
			if i := slices.Index(env, name); i >= 0 {
				return env[i+1]
			}
			return ""
		},
	})
	t.Cleanup(func() { r.g.Close(); r.front.Close() })
	return r
}

func decide(t flow.Target) flow.Decision {
	label, _, _ := strings.Cut(t.Host, ".")
	if label == "denied" || strings.HasPrefix(t.Path, "/denied") || strings.HasSuffix(t.Host, ".test.corp.test") {
		return flow.Decision{Rule: "deny it", Hint: "--allow-host " + t.Host}
	}
	return flow.Decision{Allow: true, Listed: true, Rule: "allow it", PerRequest: label == "paths", Passthrough: label == "pinned"}
}

func (r *rig) Lookup(_ *flow.Process, t flow.Target, _ uint16) (flow.Decision, bool) {
	return decide(t), !strings.HasPrefix(t.Host, "later.")
}
func (r *rig) Flow(f *Flow) flow.Decision { return decide(f.Target()) }
func (r *rig) Probe(f *Flow) bool         { return f.Host != "later.test" }
func (r *rig) Relay(f *Flow) flow.Decision {
	return flow.Decision{Allow: f.Host != "later.test" && f.Host != "readonly.test", Rule: "unsaid"}
}

func (r *rig) Request(x *Exchange) (flow.Decision, Stage) {
	if r.stage == nil {
		return decide(x.Target), nil
	}
	return decide(x.Target), r.stage(x)
}

func (r *rig) Address(_ *flow.Process, _ string, addr netip.AddrPort) flow.Decision {
	return flow.Decision{Allow: addr.Addr().String() != guardedAddr, Rule: "own address"}
}

func (r *rig) Report(o Outcome) {
	if !r.discard {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.outcomes = append(r.outcomes, o)
	}
}

func (r *rig) Search() []string { return []string{"corp.test"} }

func (r *rig) Addrs(_ context.Context, name string) ([]netip.Addr, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name = strings.TrimSuffix(name, ".")
	r.queries = append(r.queries, name)
	switch name {
	case "unknown.test":
		return nil, &net.DNSError{IsNotFound: true}
	case "inward.test":
		return []netip.Addr{netip.MustParseAddr(guardedAddr)}, nil
	}
	return []netip.Addr{netip.MustParseAddr(worldAddr)}, nil
}

func (r *rig) dialWorld(ctx context.Context, network string, addr netip.AddrPort) (net.Conn, error) {
	r.mu.Lock()
	r.dials = append(r.dials, addr)
	listener := r.ports[addr.Port()]
	r.mu.Unlock()
	if listener == "" || addr.Addr().Is6() {
		return nil, syscall.ECONNREFUSED
	}
	return new(net.Dialer).DialContext(ctx, network, listener)
}

// upstream returns the lookups and the dials so far.
func (r *rig) upstream() ([]string, []netip.AddrPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.queries), slices.Clone(r.dials)
}

func (r *rig) nothingLeft() {
	r.Helper()
	if queries, dials := r.upstream(); len(queries)+len(dials) > 0 {
		r.Errorf("looked up %v and dialled %v", queries, dials)
	}
}

// reported closes the gateway and returns its outcomes of one type.
func reported[T Outcome](r *rig) (found []T) {
	r.g.Close()
	for _, o := range r.outcomes {
		if o, ok := o.(T); ok {
			found = append(found, o)
		}
	}
	return found
}

func only[T Outcome](r *rig) T {
	r.Helper()
	found := reported[T](r)
	if len(found) != 1 {
		r.Fatalf("want one %T, got %+v", *new(T), found)
	}
	return found[0]
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func contains(t testing.TB, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%q lacks %q", got, want)
	}
}

// addr is where a process would send a flow to HOST:PORT.
func (r *rig) addr(authority string) netip.AddrPort {
	host, port, _ := splitAuthority(authority)
	addr, err := netip.ParseAddr(host)
	if err != nil {
		addr, _, _ = r.g.names.addrs(host)
	}
	return netip.AddrPortFrom(addr, port)
}

// connect plays capture.
func (r *rig) connect(authority string) *net.TCPConn {
	r.accepting.Lock()
	defer r.accepting.Unlock()
	c := must(net.Dial("tcp", r.front.Addr().String())).(*net.TCPConn)
	go r.g.ServeStream(flow.Stream{Conn: must(r.front.AcceptTCP()), Dst: r.addr(authority), Process: r.process})
	if !r.discard {
		_ = c.SetDeadline(time.Now().Add(30 * time.Second))
		r.Cleanup(func() { c.Close() })
	}
	return c
}

// talk sends text, and returns all that comes back.
func (r *rig) talk(authority, text string) string {
	c := r.connect(authority)
	defer c.Close()
	send(c, text)
	got, _ := io.ReadAll(c)
	return string(got)
}

func send(w io.Writer, text string) { _, _ = io.WriteString(w, text) }

func readHead(r *bufio.Reader) (head string) {
	for {
		line, err := r.ReadString('\n')
		if head += line; err != nil || line == "\r\n" {
			return head
		}
	}
}

func (r *rig) listen(port uint16) net.Listener {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	r.Cleanup(func() { l.Close() })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ports[port] = l.Addr().String()
	return l
}

func (r *rig) serveTCP(port uint16, serve func(net.Conn)) {
	l := r.listen(port)
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			go func() { defer c.Close(); serve(c) }()
		}
	}()
}

func (r *rig) worldTLS() *stdtls.Config {
	return &stdtls.Config{GetCertificate: func(h *stdtls.ClientHelloInfo) (*stdtls.Certificate, error) {
		return r.worldCA.Leaf(strings.TrimPrefix(h.ServerName, "wrong."), time.Now())
	}}
}

// version is a way to speak HTTP.
type version struct {
	name    string
	tls, h2 bool
}

var (
	plain = version{"http", false, false}
	h2c   = version{"h2c", false, true}
	https = version{"https", true, false}
	h2    = version{"h2", true, true}
)

func (v version) protocols() *http.Protocols {
	p := new(http.Protocols)
	p.SetHTTP1(!v.h2)
	p.SetHTTP2(v.h2 && v.tls)
	p.SetUnencryptedHTTP2(v.h2 && !v.tls)
	return p
}

func (v version) url(rest string) string {
	if v.tls {
		return "https://" + rest
	}
	return "http://" + rest
}

// serveHTTP starts an origin that speaks only v, on its usual port.
func (r *rig) serveHTTP(v version, h http.HandlerFunc) {
	s := &http.Server{Handler: h, Protocols: v.protocols(), ErrorLog: log.New(io.Discard, "", 0)}
	r.Cleanup(func() { s.Close() })
	if !v.tls {
		go s.Serve(r.listen(80)) //nolint:errcheck // ends with the test
		return
	}
	config := r.worldTLS()
	if config.NextProtos = []string{protoHTTP1}; v.h2 {
		config.NextProtos = []string{protoH2}
		config.GetConfigForClient = func(h *stdtls.ClientHelloInfo) (*stdtls.Config, error) {
			if slices.Contains(h.SupportedProtos, protoH2) {
				return nil, nil
			}
			return &stdtls.Config{NextProtos: []string{"none"}, GetCertificate: config.GetCertificate}, nil
		}
	}
	go s.Serve(stdtls.NewListener(r.listen(443), config)) //nolint:errcheck // ends with the test
}

func (r *rig) transport(v version) *http.Transport {
	t := &http.Transport{
		Protocols: v.protocols(), TLSClientConfig: &stdtls.Config{RootCAs: roots(r.ca)}, DisableCompression: true,
		MaxIdleConnsPerHost: 64, ExpectContinueTimeout: time.Minute,
		DialContext: func(_ context.Context, _, authority string) (net.Conn, error) { return r.connect(authority), nil },
	}
	r.Cleanup(t.CloseIdleConnections)
	return t
}

type reply struct {
	status int
	header http.Header
	body   string
	err    error
}

func fetch(t http.RoundTripper, req *http.Request) reply {
	resp, err := t.RoundTrip(req)
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, string(body), err}
}

func get(url string) *http.Request { return must(http.NewRequest(http.MethodGet, url, nil)) }
func post(url string, body io.Reader) *http.Request {
	return must(http.NewRequest(http.MethodPost, url, body))
}

// eachMix runs a test for each pair of client and origin versions.
func eachMix(t *testing.T, test func(t *testing.T, r *rig, client, origin version)) {
	for _, mix := range [][2]version{{plain, plain}, {h2c, h2c}, {https, https}, {h2, h2}, {h2, https}, {https, h2}} {
		t.Run(mix[0].name+" to "+mix[1].name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t), mix[0], mix[1])
		})
	}
}

func hello(w http.ResponseWriter, r *http.Request) { send(w, "hello "+r.Host) }
func echo(c net.Conn)                              { _, _ = io.Copy(c, c) }
