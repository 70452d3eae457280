package redirect

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	links "github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	systemTable = "rontye_gateway"
	// markCaptured is a bit of both the packet's and the connection's mark.
	markCaptured  = 1 << 27
	loopbackIndex = 1

	// From linux/netfilter/nf_tables.h.
	tableOwned    = 2
	tablePersists = 4
)

// chains are the contents of a table.
type chains []chainRules

type chainRules struct {
	nftables.Chain
	rules [][]expr.Any
}

// systemRules returns the table of a System. Its chain "classify" sees each
// packet on its way out and marks those to be captured, the mark routes them to
// loopback, and there "prerouting" hands them to the gateway.
func systemRules(interfaces []string, closed bool) chains {
	rule := slices.Concat[[]expr.Any]
	verdict := func(kind expr.VerdictKind, chain string) []expr.Any {
		return []expr.Any{&expr.Verdict{Kind: kind, Chain: chain}}
	}
	accept, drop, leave := verdict(expr.VerdictAccept, ""), verdict(expr.VerdictDrop, ""), verdict(expr.VerdictReturn, "")
	classify, capture := verdict(expr.VerdictJump, "classify"), verdict(expr.VerdictGoto, "capture")
	tcp, udp := meta(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP), meta(expr.MetaKeyL4PROTO, unix.IPPROTO_UDP)
	u32, zero := binaryutil.NativeEndian.PutUint32, make([]byte, 4)
	is := func(load expr.Any, data []byte) []expr.Any {
		return []expr.Any{load, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data}}
	}
	transport := func(offset, size uint32) expr.Any {
		return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: size}
	}
	toPort := func(port uint16) []expr.Any { return is(transport(2, 2), binaryutil.BigEndian.PutUint16(port)) }
	to := func(routeType uint32) []expr.Any {
		return is(&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}, u32(routeType))
	}
	ct := func(key expr.CtKey) expr.Any { return &expr.Ct{Key: key, Register: 1} }
	captured := mark(markCaptured, expr.CmpOpNeq)
	toLoopback := is(&expr.Meta{Key: expr.MetaKeyOIF, Register: 1}, u32(loopbackIndex))
	const syn, ack, reply = 0x02, 0x10, 1

	sorting := [][]expr.Any{rule(is(ct(expr.CtKeyDIRECTION), []byte{reply}), leave)}
	var incoming [][]expr.Any
	outgoing := [][]expr.Any{rule(mark(markReply, expr.CmpOpNeq), accept), rule(toLoopback, accept), classify}
	if len(interfaces) > 0 {
		outgoing = nil
		var neighbours [][]expr.Any
		for _, name := range interfaces {
			from := is(&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1}, append([]byte(name), 0))
			incoming = append(incoming, rule(from, classify))
			for _, subnet := range bridgeSubnets(name) {
				neighbours = append(neighbours, rule(from, subnet, leave))
			}
		}
		// A resolver on this machine would look up a denied name for the client.
		sorting = append(sorting, rule(udp, toPort(dnsPort), to(unix.RTN_LOCAL), capture), rule(tcp, toPort(dnsPort), to(unix.RTN_LOCAL), capture))
		for _, here := range []uint32{unix.RTN_LOCAL, unix.RTN_BROADCAST, unix.RTN_MULTICAST} {
			sorting = append(sorting, rule(to(here), leave))
		}
		sorting = append(sorting, neighbours...)
	} else {
		for _, ports := range [][]byte{{0, 68, 0, 67}, {2, 34, 2, 35}} { // DHCP, from its privileged port
			sorting = append(sorting, rule(udp, is(transport(0, 4), ports), leave))
		}
		for _, group := range []uint32{unix.RTN_BROADCAST, unix.RTN_MULTICAST} {
			if closed {
				sorting = append(sorting, rule(udp, to(group), drop))
			} else {
				sorting = append(sorting, rule(to(group), leave))
			}
		}
	}
	// A connection whose start was not seen is older than the gateway.
	sorting = append(sorting,
		rule(udp, capture),
		rule(tcp, masked(ct(expr.CtKeyMARK), u32(markCaptured), expr.CmpOpNeq, zero), capture),
		rule(tcp, masked(transport(13, 1), []byte{syn | ack}, expr.CmpOpEq, []byte{syn}), capture),
	)
	if closed {
		known := masked(ct(expr.CtKeySTATE), u32(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), expr.CmpOpNeq, zero)
		sorting = append(sorting, rule(known, leave))
		if len(interfaces) == 0 { // crafting a packet takes root here, which a forwarded client may be
			icmp6 := meta(expr.MetaKeyL4PROTO, unix.IPPROTO_ICMPV6)
			const firstLinkMessage = 130 // past echo come MLD and neighbour discovery
			link := []expr.Any{transport(0, 1), &expr.Cmp{Op: expr.CmpOpGte, Register: 1, Data: []byte{firstLinkMessage}}}
			sorting = append(sorting, rule(tcp, leave), rule(icmp6, link, leave), rule(meta(expr.MetaKeyL4PROTO, unix.IPPROTO_IGMP), leave))
		}
		sorting = append(sorting, drop)
	}

	setBit := &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: u32(^uint32(markCaptured)), Xor: u32(markCaptured)}
	marking := [][]expr.Any{
		{ct(expr.CtKeyMARK), setBit, &expr.Ct{Key: expr.CtKeyMARK, Register: 1, SourceRegister: true}},
		{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, setBit, &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}},
	}
	for _, proto := range [][]expr.Any{tcp, udp} {
		incoming = append(incoming, rule(captured, proto, toGateway(), accept), rule(proto, toPort(gatewayPort), to(unix.RTN_LOCAL), drop))
	}
	incoming = append(incoming, // with the gateway gone
		rule(captured, tcp, []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}),
		rule(captured, []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}}),
	)
	var leaving [][]expr.Any
	if closed { // a socket that is bound to a device is not routed by its mark
		leaving = [][]expr.Any{rule(toLoopback, accept), rule(captured, drop)}
	}
	hook := func(name string, kind nftables.ChainType, at *nftables.ChainHook) nftables.Chain {
		return nftables.Chain{Name: name, Type: kind, Hooknum: at, Priority: nftables.ChainPriorityMangle}
	}
	// With br_netfilter, which Docker loads, a bridge runs prerouting early. The packet
	// then loses its socket, and skips all hooks but those that come before the first.
	again := hook("bridged", nftables.ChainTypeFilter, nftables.ChainHookPrerouting)
	again.Priority = nftables.ChainPriorityFirst
	return chains{
		{again, [][]expr.Any{rule(captured, tcp, toGateway()), rule(captured, udp, toGateway())}},
		{nftables.Chain{Name: "capture"}, marking},
		{nftables.Chain{Name: "classify"}, sorting},
		{hook("output", nftables.ChainTypeRoute, nftables.ChainHookOutput), outgoing},
		{hook("prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting), incoming},
		{hook("postrouting", nftables.ChainTypeFilter, nftables.ChainHookPostrouting), leaving},
	}
}

// bridgeSubnets match what stays on a bridge, which br_netfilter shows to the
// rules although it is not forwarded.
func bridgeSubnets(name string) (matches [][]expr.Any) {
	link, err := links.LinkByName(name)
	if err != nil || link.Type() != "bridge" {
		return nil
	}
	for _, f := range systemFamilies() {
		addrs, _ := links.AddrList(link, f.domain) // without them, more is captured
		for _, a := range addrs {
			dst := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.dstOffset, Len: uint32(len(a.Mask))}
			matches = append(matches, slices.Concat(meta(expr.MetaKeyNFPROTO, f.nfproto), masked(dst, a.Mask, expr.CmpOpEq, a.IP.Mask(a.Mask))))
		}
	}
	return matches
}

func toGateway() []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(gatewayPort)},
		&expr.TProxy{Family: unix.NFPROTO_UNSPEC, RegPort: 1},
	}
}

func openNetfilter() (int, error) {
	return unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
}

// SystemInstalled reports whether a System's table is in this namespace.
func SystemInstalled() (bool, error) {
	tables, err := new(nftables.Conn).ListTablesOfFamily(nftables.TableFamilyINet)
	return slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == systemTable }), err
}

// replaceTable swaps the table for one with these contents, or for none, in one
// transaction. The library cannot give a table flags, so it only renders the batch.
func replaceTable(netfilter int, flags uint32, contents chains) error {
	var batch []netlink.Message
	c, err := nftables.New(nftables.WithTestDial(func(messages []netlink.Message) ([]netlink.Message, error) {
		batch = append(batch, messages...)
		return nil, io.ErrClosedPipe
	}))
	if err != nil {
		return err
	}
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: systemTable}
	if installed, err := SystemInstalled(); err != nil || !installed && contents == nil {
		return err
	} else if installed {
		c.DelTable(table)
	}
	if contents != nil {
		c.AddTable(table)
	}
	for _, chain := range contents {
		chain.Table = table
		c.AddChain(&chain.Chain)
		for _, exprs := range chain.rules {
			c.AddRule(&nftables.Rule{Table: table, Chain: &chain.Chain, Exprs: exprs})
		}
	}
	if err := c.Flush(); !errors.Is(err, io.ErrClosedPipe) {
		return errors.Join(errors.New("render the rules"), err)
	}
	var wire []byte
	for _, m := range batch {
		if m.Header.Type == unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_NEWTABLE { // the later attribute counts
			m.Data = append(m.Data, nl.NewRtAttr(unix.NFTA_TABLE_FLAGS, nl.BEUint32Attr(flags)).Serialize()...)
		}
		m.Header.Length = uint32(unix.NLMSG_HDRLEN + len(m.Data))
		m.Header.Flags &^= netlink.Acknowledge | netlink.Echo
		encoded, err := m.MarshalBinary()
		if err != nil {
			return err
		}
		wire = append(wire, encoded...)
	}
	if _, err := unix.Write(netfilter, wire); err != nil {
		return err
	}
	return firstError(netfilter)
}

// firstError empties a socket whose requests the kernel has already handled.
func firstError(fd int) (first error) {
	buf := make([]byte, 64<<10)
	for {
		n, err := unix.Read(fd, buf)
		if first == nil && err != nil && !errors.Is(err, unix.EAGAIN) {
			first = err
		}
		if err != nil {
			return first
		}
		messages, _ := syscall.ParseNetlinkMessage(buf[:n])
		for _, m := range messages {
			if first == nil && m.Header.Type == unix.NLMSG_ERROR && len(m.Data) >= 4 {
				if code := int32(binary.NativeEndian.Uint32(m.Data)); code != 0 {
					first = unix.Errno(-code)
				}
			}
		}
	}
}
