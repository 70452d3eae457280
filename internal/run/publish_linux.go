package run

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/inetaf/tcpproxy"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/config"
)

func loopbacks() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

// loginTime is how long a port stays published for a login's callback.
const loginTime = 10 * time.Minute

// ports is what the run has on the host's loopback, and what it listens on.
type ports struct {
	mu        sync.Mutex
	published map[uint16][]net.Listener // by the host's port
	listening map[uint16]bool
}

// publish shows the configured ports until stop is called.
func (r *run) publish() (stop func(), err error) {
	r.ports.published, r.ports.listening = map[uint16][]net.Listener{}, map[uint16]bool{}
	stop = func() {
		r.ports.mu.Lock()
		defer r.ports.mu.Unlock()
		for port := range r.ports.published {
			r.ports.close(port)
		}
	}
	for _, p := range r.cfg.Publish {
		if err := r.show(p); err != nil {
			stop()
			return nil, fmt.Errorf("publish port %d: %w", p.Inside, err)
		}
	}
	return stop, nil
}

func (r *run) show(p config.Publish) error {
	if r.tree.Plan.Shared && p.Host == p.Inside {
		return nil // the loopback is the host's
	}
	r.ports.mu.Lock()
	defer r.ports.mu.Unlock()
	for _, addr := range loopbacks() {
		l, err := net.Listen("tcp", netip.AddrPortFrom(addr, p.Host).String())
		if err != nil && addr.Is4() {
			return err
		} else if err == nil { // a machine need not have IPv6
			r.ports.published[p.Host] = append(r.ports.published[p.Host], l)
			go r.forward(l, p.Inside)
		}
	}
	return nil
}

func (p *ports) close(port uint16) {
	for _, l := range p.published[port] {
		l.Close()
	}
	delete(p.published, port)
}

// publishForLogin lets the user's browser deliver a code to a port of the run.
// It reports whether the host had that port free.
func (r *run) publishForLogin(port uint16) bool {
	r.ports.mu.Lock()
	listens := r.ports.listening[port]
	r.ports.mu.Unlock()
	if !listens || r.show(config.Publish{Host: port, Inside: port}) != nil {
		return false
	}
	time.AfterFunc(loginTime, func() {
		r.ports.mu.Lock()
		defer r.ports.mu.Unlock()
		r.ports.close(port)
	})
	return true
}

// serving is told of a socket that takes connections or datagrams.
func (r *run) serving(p *flow.Process, port uint16, proto flow.Proto) {
	r.guard.Listened(port)
	if proto != flow.TCP {
		return
	}
	r.ports.mu.Lock()
	seen := r.ports.listening[port]
	r.ports.listening[port] = true
	r.ports.mu.Unlock()
	e := flow.Listen{Port: port, Who: r.guard.Who(p)}
	if i := slices.IndexFunc(r.cfg.Publish, func(p config.Publish) bool { return p.Inside == port }); i >= 0 {
		e.Published = r.cfg.Publish[i].Host
	} else if r.tree.Plan.Shared || p != nil && e.Call == "" && agents.Recognize(p) != nil && r.publishForLogin(port) {
		e.Published = port // the user may open the agent's login link by hand
	}
	if !seen {
		r.sink.Emit(e)
	}
}

func (r *run) forward(l net.Listener, port uint16) {
	proxy := &tcpproxy.DialProxy{
		DialContext: func(context.Context, string, string) (conn net.Conn, err error) {
			for _, addr := range loopbacks() {
				if conn, err = r.tree.Broker.Dial(netip.AddrPortFrom(addr, port)); err == nil {
					break
				}
			}
			return conn, err
		},
		OnDialError: func(src net.Conn, _ error) { src.Close() },
	}
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			r.fail(fmt.Errorf("publish port %d: %w", port, err))
			return
		}
		go proxy.HandleConn(conn)
	}
}
