package redirect

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"syscall"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
)

// From linux/netfilter/nfnetlink_log.h.
const (
	logGroup = 0

	logMsgConfig     = unix.NFNL_SUBSYS_ULOG<<8 | 1
	logCfgCommand    = 1
	logCfgMode       = 2
	logCfgQueue      = 5
	logCommandBind   = 1
	logModePacket    = 2
	logAttrMark      = 2
	logAttrPayload   = 9
	logHeadersLength = 128
)

// listenDropped returns a socket that gets the headers of each dropped packet.
func listenDropped() (int, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
	if err != nil {
		return -1, err
	}
	req := nl.NewNetlinkRequest(logMsgConfig, unix.NLM_F_ACK)
	req.AddData(&nl.Nfgenmsg{ResId: logGroup})
	req.AddData(nl.NewRtAttr(logCfgCommand, []byte{logCommandBind}))
	req.AddData(nl.NewRtAttr(logCfgMode, append(nl.BEUint32Attr(logHeadersLength), logModePacket, 0)))
	req.AddData(nl.NewRtAttr(logCfgQueue, nl.BEUint32Attr(1)))
	if _, err := exchange(fd, req); err != nil {
		unix.Close(fd)
		return -1, err
	}
	// A flood may lose reports, but must not end them.
	return fd, unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_NO_ENOBUFS, 1)
}

// readDropped reports the packets of one netlink datagram.
func (n *Namespace) readDropped(fd int, buf []byte, h flow.Handler) error {
	size, from, err := unix.Recvfrom(fd, buf, 0)
	if sender, ok := from.(*unix.SockaddrNetlink); !ok || sender.Pid != 0 {
		return err
	}
	messages, _ := syscall.ParseNetlinkMessage(buf[:size])
	for _, m := range messages {
		if len(m.Data) <= nl.SizeofNfgenmsg {
			continue
		}
		attrs, _ := nl.ParseRouteAttrAsMap(m.Data[nl.SizeofNfgenmsg:])
		p, ok := describe(attrs[logAttrPayload].Value)
		if !ok {
			continue
		}
		if mark := attrs[logAttrMark].Value; len(mark) == 4 {
			p.Process = n.process(binary.BigEndian.Uint32(mark) & markID)
		}
		h.ServePacket(p)
	}
	return nil
}

// describe names the protocol and the ends of an IP packet.
func describe(packet []byte) (p flow.Packet, ok bool) {
	if len(packet) == 0 {
		return p, false
	}
	first := layers.LayerTypeIPv4
	if packet[0]>>4 == 6 {
		first = layers.LayerTypeIPv6
	}
	var proto layers.IPProtocol
	network := gopacket.NewPacket(packet, first, gopacket.Lazy).NetworkLayer()
	switch ip := network.(type) {
	case *layers.IPv4:
		proto = ip.Protocol
	case *layers.IPv6:
		proto = ip.NextHeader
	default:
		return p, false
	}
	from, to := network.NetworkFlow().Endpoints()
	src, _ := netip.AddrFromSlice(from.Raw())
	dst, ok := netip.AddrFromSlice(to.Raw())
	p = flow.Packet{Proto: flow.Proto(strings.ToLower(proto.String())), Src: netip.AddrPortFrom(src, 0), Dst: netip.AddrPortFrom(dst, 0)}
	switch proto {
	case layers.IPProtocolICMPv4, layers.IPProtocolICMPv6:
		// A process can only send echoes. The rest is the kernel's doing, as when a
		// reply finds its socket closed.
		icmp := network.LayerPayload()
		p.Proto, ok = flow.ICMP, ok && len(icmp) > 0 && (icmp[0] == layers.ICMPv4TypeEchoRequest || icmp[0] == layers.ICMPv6TypeEchoRequest)
	case layers.IPProtocolTCP, layers.IPProtocolUDP:
		return p, false // the gateway is closing
	}
	return p, ok
}
