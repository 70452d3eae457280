package redirect

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

// readUDP hands over one datagram.
func (n *Namespace) readUDP(fd int, buf []byte, raw *os.File, h flow.Handler) error {
	var oob [128]byte
	size, oobSize, _, from, err := unix.Recvmsg(fd, buf, oob[:], 0)
	if err != nil {
		return err
	}
	controls, err := unix.ParseSocketControlMessage(oob[:oobSize])
	if err != nil {
		return err
	}
	p := flow.Packet{Proto: flow.UDP, Src: addrPort(from), Data: bytes.Clone(buf[:size])}
	for _, c := range controls {
		if c.Header.Level == unix.SOL_SOCKET && c.Header.Type == unix.SO_MARK {
			p.Process = n.process(binary.NativeEndian.Uint32(c.Data) & markID)
		} else if dst, err := unix.ParseOrigDstAddr(&c); err == nil {
			p.Dst = addrPort(dst)
		}
	}
	p.Sender = sender{raw, p.Src, p.Dst}
	h.ServePacket(p)
	return nil
}

func addrPort(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	}
	return netip.AddrPort{}
}

// sender answers the socket at src in the name of dst.
type sender struct {
	raw      *os.File
	src, dst netip.AddrPort
}

func (s sender) Reply(data []byte) error {
	packet, err := datagram(s.dst, s.src, data)
	if err != nil {
		return err
	}
	return s.write(packet)
}

func (s sender) Refuse() error {
	// The kernel finds the socket by the headers that the error quotes.
	quoted, err := datagram(s.src, s.dst, nil)
	if err != nil {
		return err
	}
	var packet []byte
	if from, to := s.dst.Addr(), s.src.Addr(); to.Is4() {
		icmp := &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeDestinationUnreachable, layers.ICMPv4CodePort)}
		packet, err = serialize(from, to, layers.IPProtocolICMPv4, icmp, quoted)
	} else {
		icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeDestinationUnreachable, layers.ICMPv6CodePortUnreachable)}
		packet, err = serialize(from, to, layers.IPProtocolICMPv6, icmp, append(make([]byte, 4), quoted...))
	}
	if err != nil {
		return err
	}
	return s.write(packet)
}

func (s sender) write(packet []byte) error {
	var to unix.Sockaddr = &unix.SockaddrInet6{Addr: s.src.Addr().As16()}
	if s.src.Addr().Is4() {
		to = &unix.SockaddrInet4{Addr: s.src.Addr().As4()}
	}
	return control(s.raw, func(fd int) error { return unix.Sendto(fd, packet, 0, to) })
}

func datagram(from, to netip.AddrPort, data []byte) ([]byte, error) {
	udp := &layers.UDP{SrcPort: layers.UDPPort(from.Port()), DstPort: layers.UDPPort(to.Port())}
	return serialize(from.Addr(), to.Addr(), layers.IPProtocolUDP, udp, data)
}

func serialize(from, to netip.Addr, proto layers.IPProtocol, transport gopacket.SerializableLayer, data []byte) ([]byte, error) {
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	}
	if to.Is4() {
		ip = &layers.IPv4{Version: 4, TTL: 64, Protocol: proto, SrcIP: from.AsSlice(), DstIP: to.AsSlice()}
	} else {
		ip = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: proto, SrcIP: from.AsSlice(), DstIP: to.AsSlice()}
	}
	if t, ok := transport.(interface {
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	}); ok {
		if err := t.SetNetworkLayerForChecksum(ip); err != nil {
			return nil, err
		}
	}
	buf := gopacket.NewSerializeBuffer()
	err := gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, transport, gopacket.Payload(data))
	return buf.Bytes(), err
}
