package redirect

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A packet's mark holds its process's id and two flags. The tree cannot set
// marks: it has no capability in this namespace.
const (
	markID    = 1<<29 - 1
	markHost  = 1 << 29 // for the host's loopback, not the run's own
	markReply = 1 << 30 // sent by the gateway
)

// installRules installs the equivalent of
//
//	chain prerouting { type filter hook prerouting priority mangle; policy drop
//		tcp flags & (syn|ack) != syn accept
//		meta mark & REPLY != 0 accept
//		daddr { loopback, own } meta mark & HOST == 0 accept
//		meta l4proto { tcp, udp } tproxy to :1 accept
//		log group 0
//	}
//
// Only a connection's first packet needs steering, so the rest leave at once.
func installRules(families []family) error {
	// Closing the socket would wait out an RCU grace period, so it stays open.
	c, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return err
	}
	table := c.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "rontye"})
	drop := nftables.ChainPolicyDrop
	chain := c.AddChain(&nftables.Chain{
		Name: "prerouting", Table: table, Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle, Policy: &drop,
	})
	add := func(parts ...[]expr.Any) {
		c.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(parts...)})
	}
	accept := []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}

	const syn, ack = 0x02, 0x10
	tcpFlags := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 13, Len: 1}
	add(meta(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP), masked(tcpFlags, []byte{syn | ack}, expr.CmpOpNeq, []byte{syn}), accept)
	add(mark(markReply, expr.CmpOpNeq), accept)
	for _, f := range families {
		for _, p := range []netip.Prefix{f.loopback, netip.PrefixFrom(f.own, f.own.BitLen())} {
			prefix := p.Addr().AsSlice()[:p.Bits()/8]
			add(meta(expr.MetaKeyNFPROTO, f.nfproto), []expr.Any{
				&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.dstOffset, Len: uint32(len(prefix))},
				&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: prefix},
			}, mark(markHost, expr.CmpOpEq), accept)
		}
	}
	for _, proto := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		add(meta(expr.MetaKeyL4PROTO, proto), []expr.Any{
			&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(gatewayPort)},
			&expr.TProxy{Family: unix.NFPROTO_UNSPEC, RegPort: 1},
		}, accept)
	}
	add([]expr.Any{&expr.Log{Key: 1 << unix.NFTA_LOG_GROUP, Group: logGroup}})
	return c.Flush()
}

func meta(key expr.MetaKey, value byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{value}}}
}

// mark compares one bit of the packet's mark with zero.
func mark(bit uint32, op expr.CmpOp) []expr.Any {
	return masked(&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, binaryutil.NativeEndian.PutUint32(bit), op, make([]byte, 4))
}

func masked(load expr.Any, mask []byte, op expr.CmpOp, value []byte) []expr.Any {
	return []expr.Any{
		load,
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))},
		&expr.Cmp{Op: op, Register: 1, Data: value},
	}
}
