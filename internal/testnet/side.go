package testnet

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"
)

// Side is a network namespace with the network's view of the files.
type Side struct {
	net   *Net
	calls chan func() // run by the one thread that is in the namespaces
	done  chan struct{}
}

// Do runs f in the side's namespaces, with full privilege there. Sockets that
// f opens stay in the side. Goroutines that f starts do not, and f must not
// call t.Fatal or use the side.
func (s *Side) Do(f func() error) error {
	result := make(chan error, 1)
	select {
	case s.calls <- func() { result <- f() }:
		return <-result
	case <-s.done:
		return net.ErrClosed
	}
}

// AsUser is Do, but the files that f makes belong to the user.
func (s *Side) AsUser(f func() error) error {
	return s.Do(func() error { return withUserFiles(f) })
}

// Listen opens a TCP or Unix listener, which is closed with the test. The
// address is numeric, or a path as commands see it.
func (s *Side) Listen(network, address string) net.Listener {
	s.net.t.Helper()
	var l net.Listener
	s.net.must(s.AsUser(func() (err error) {
		l, err = net.Listen(network, address)
		return err
	}))
	if unix, ok := l.(*net.UnixListener); ok {
		unix.SetUnlinkOnClose(false) // Close would look for the path on the machine
	}
	s.net.t.Cleanup(func() { l.Close() })
	return l
}

// ListenPacket is Listen for datagrams.
func (s *Side) ListenPacket(network, address string) net.PacketConn {
	s.net.t.Helper()
	var c net.PacketConn
	s.net.must(s.AsUser(func() (err error) {
		c, err = net.ListenPacket(network, address)
		return err
	}))
	s.net.t.Cleanup(func() { c.Close() })
	return c
}

// DialContext connects from the side. A name gives its first address, with no
// DNS query.
func (s *Side) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if host, port, err := net.SplitHostPort(address); err == nil && net.ParseIP(host) == nil {
		addrs := s.net.lookup(host)
		if len(addrs) == 0 {
			return nil, fmt.Errorf("dial %s: no such name in the test network", address)
		}
		address = net.JoinHostPort(addrs[0].String(), port)
	}
	err = s.Do(func() error {
		conn, err = (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Client makes requests from the side, and trusts the test CA.
func (s *Side) Client() *http.Client {
	transport := &http.Transport{DialContext: s.DialContext, TLSClientConfig: ClientTLS(), ForceAttemptHTTP2: true}
	s.net.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: time.Minute}
}

// WaitPort waits until something accepts TCP connections at address.
func (s *Side) WaitPort(address string) {
	s.net.t.Helper()
	s.net.Eventually("a listener at "+address, func() bool {
		conn, err := s.DialContext(context.Background(), "tcp", address)
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
}

// Eventually waits for something to become true, and fails the test after 30 s.
func (n *Net) Eventually(what string, happened func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(patience(30 * time.Second)); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("timed out waiting for %s", what)
		}
	}
}
