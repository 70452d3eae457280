package system

import (
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/redirect"
)

const (
	maxSources = 1 << 16
	// packetQueue is how many datagrams may wait for their process to be found.
	packetQueue = 4096
)

// attributor is a flow.Handler that says whose each flow is.
type attributor struct {
	next    flow.Handler
	owners  *redirect.Owners // nil for forwarded traffic
	packets chan flow.Packet
	drained sync.WaitGroup

	mu      sync.Mutex
	sources map[netip.Addr]*source
}

type source struct {
	flow.Process
	seen time.Time
}

func newAttributor(next flow.Handler, owners *redirect.Owners) *attributor {
	a := &attributor{next: next, owners: owners, packets: make(chan flow.Packet, packetQueue), sources: map[netip.Addr]*source{}}
	a.drained.Go(func() {
		for p := range a.packets {
			p.Process = a.find(p.Proto, p.Src, p.Dst)
			next.ServePacket(p)
		}
	})
	return a
}

func (a *attributor) ServeStream(s flow.Stream) {
	if from, ok := s.Conn.RemoteAddr().(*net.TCPAddr); ok {
		src := from.AddrPort()
		s.Process = a.find(flow.TCP, netip.AddrPortFrom(src.Addr().Unmap().WithZone(""), src.Port()), s.Dst)
	}
	a.next.ServeStream(s)
}

func (a *attributor) ServePacket(p flow.Packet) {
	select {
	case a.packets <- p:
	default: // as a full socket buffer would
	}
}

func (a *attributor) find(proto flow.Proto, src, dst netip.AddrPort) *flow.Process {
	if a.owners != nil {
		return a.owners.Find(proto, src, dst)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.sources[src.Addr()]
	if s == nil {
		if s = (&source{Process: flow.Process{Source: src.Addr().String()}}); len(a.sources) < maxSources {
			a.sources[src.Addr()] = s
		}
	}
	s.seen = time.Now()
	return &s.Process
}

func (a *attributor) sweep() {
	if a.owners != nil {
		a.owners.Sweep()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for addr, s := range a.sources {
		if time.Since(s.seen) > subjectLife {
			delete(a.sources, addr)
		}
	}
}

func (a *attributor) lives(p *flow.Process) bool { return a.owners == nil || a.owners.Lives(p) }

// close must follow the end of capture.
func (a *attributor) close() {
	close(a.packets)
	a.drained.Wait()
}
