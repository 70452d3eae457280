package run

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/inetaf/tcpproxy"
)

func loopbacks() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

// publish shows the configured ports on the host's loopback until stop is called.
func (r *run) publish() (stop func(), err error) {
	var listeners []net.Listener
	stop = func() {
		for _, l := range listeners {
			l.Close()
		}
	}
	for _, p := range r.cfg.Publish {
		for _, addr := range loopbacks() {
			l, err := net.Listen("tcp", netip.AddrPortFrom(addr, p.Host).String())
			if err != nil && addr.Is4() {
				stop()
				return nil, fmt.Errorf("publish port %d: %w", p.Inside, err)
			} else if err == nil { // a machine need not have IPv6
				listeners = append(listeners, l)
				go r.forward(l, p.Inside)
			}
		}
	}
	return stop, nil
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
