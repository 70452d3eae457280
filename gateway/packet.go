package gateway

import (
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rontye/rontye/flow"
)

const (
	udpIdle = 2 * time.Minute
	// udpQueue is how many datagrams may wait for a decision or a slow socket.
	udpQueue    = 256
	maxDatagram = 64 << 10
	maxReported = 16384
)

// packetFlows holds the UDP flows that are open and the refusals that are known.
type packetFlows struct {
	mu       sync.Mutex
	open     map[udpKey]chan []byte
	reported map[refusalKey]bool
}

type udpKey struct {
	process  *flow.Process
	src, dst netip.AddrPort
	quic     bool
}

type refusalKey struct {
	process *flow.Process
	proto   flow.Proto
	dst     netip.AddrPort
}

// first reports whether this is the first refusal of its kind.
func (f *packetFlows) first(p flow.Packet) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := refusalKey{p.Process, p.Proto, p.Dst}
	if f.reported[key] {
		return false
	}
	if f.reported == nil || len(f.reported) >= maxReported {
		f.reported = map[refusalKey]bool{}
	}
	f.reported[key] = true
	return true
}

// ServePacket serves a captured packet without blocking.
func (g *Gateway) ServePacket(p flow.Packet) {
	switch {
	case p.Proto != flow.UDP:
		if g.packets.first(p) {
			g.spawn(p, func(s *session) { s.block(RuleProtocol) })
		}
	case p.Dst.Port() == dnsPort:
		g.spawn(p, func(s *session) {
			if answer := s.answer(p.Data, true); answer != nil {
				_ = p.Sender.Reply(answer) // the socket may be gone
				return
			}
			s.refusePacket(p, Opened{Decision: flow.Decision{Rule: RuleMalformed}})
		})
	default:
		g.queueUDP(p)
	}
}

// spawn serves a packet on a goroutine of its own, if there is room for one.
func (g *Gateway) spawn(p flow.Packet, serve func(*session)) bool {
	open, room := g.enter()
	if !open {
		return false
	}
	go func() {
		defer g.leave()
		s := g.newSession(p.Process, p.Dst)
		s.at.Proto = p.Proto
		if room {
			serve(s)
		} else {
			s.refusePacket(p, Opened{Decision: flow.Decision{Rule: RuleLimit}})
		}
		s.forget()
	}()
	return room
}

// block reports a protocol that never passes. The guard's denial, if it has
// one, says more than the rule does.
func (s *session) block(rule string) {
	if s.begin(); s.decision.Allow {
		s.decision = flow.Decision{Rule: rule}
	}
	s.open(Opened{Decision: s.decision})
}

func (s *session) refusePacket(p flow.Packet, o Opened) {
	if s.g.packets.first(p) {
		s.denial = o.Decision
		s.begin()
		s.open(o)
	}
	if p.Sender != nil {
		_ = p.Sender.Refuse()
	}
}

func (g *Gateway) queueUDP(p flow.Packet) {
	key := udpKey{p.Process, p.Src, p.Dst, true}
	f := &g.packets
	f.mu.Lock()
	defer f.mu.Unlock()
	// QUIC never joins a flow that is relayed, whatever its socket sent before.
	serve := (*session).serveUDP
	if key.quic = f.open[key] != nil || isQUIC(p.Data); key.quic {
		p.Proto, serve = flow.QUIC, (*session).serveQUIC
	}
	queue := f.open[key]
	if queue == nil {
		queue = make(chan []byte, udpQueue)
		queue <- p.Data
		if !g.spawn(p, func(s *session) {
			serve(s, p, queue)
			f.mu.Lock()
			delete(f.open, key)
			f.mu.Unlock()
			for key.quic && len(queue) > 0 { // too late for that refusal, so due another
				next := p
				if next.Data = <-queue; isQUIC(next.Data) {
					g.queueUDP(next)
				}
			}
		}) {
			return
		}
		if f.open == nil {
			f.open = map[udpKey]chan []byte{}
		}
		f.open[key] = queue
		return
	}
	select {
	case queue <- p.Data:
	default: // as a full socket buffer would
	}
}

// serveUDP relays the flow that p begins, until it has been idle for udpIdle.
func (s *session) serveUDP(p flow.Packet, queue <-chan []byte) {
	s.begin()
	d := s.admit()
	if !d.Allow {
		s.refusePacket(p, Opened{Decision: d})
		return
	}
	up, err := s.dialDirect(s.g.ctx, "udp")
	if err != nil {
		s.refusePacket(p, s.failedDial(err))
		return
	}
	s.open(Opened{Decision: d, Carries: Bytes})

	var active atomic.Bool
	var replies sync.WaitGroup
	defer replies.Wait()
	defer up.Close()
	replies.Go(func() { relayReplies(up.socket, p.Sender, &active) })
	send := func(data []byte) {
		if active.Store(true); !s.passes(data) {
			_ = p.Sender.Refuse()
			return
		}
		n, err := up.Write(data)
		if s.bytesUp += int64(n); refused(err) {
			_ = p.Sender.Refuse()
		}
	}
	idle := time.NewTicker(udpIdle)
	defer idle.Stop()
	for {
		select {
		case data := <-queue:
			send(data)
		case <-idle.C:
			if !active.Swap(false) {
				return
			}
		case <-s.g.closing:
			for range len(queue) {
				send(<-queue)
			}
			return
		}
	}
}

func relayReplies(up net.Conn, to flow.Sender, active *atomic.Bool) {
	buf := make([]byte, maxDatagram)
	for {
		n, err := up.Read(buf)
		switch {
		case err == nil:
			active.Store(true)
			_ = to.Reply(buf[:n])
		case refused(err):
			_ = to.Refuse()
		default:
			return
		}
	}
}
