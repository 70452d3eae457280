// Package flow holds the types that every part of rontye shares: the flows
// that capture yields, the processes behind them, and the events of a record.
// It imports nothing else of rontye.
package flow

import (
	"net"
	"net/netip"
)

// Proto is what a flow speaks, as the record names it.
type Proto string

// Other IP protocols are named by their lower-case keyword, such as "sctp".
const (
	TCP  Proto = "tcp"
	TLS  Proto = "tls"
	QUIC Proto = "quic"
	UDP  Proto = "udp"
	ICMP Proto = "icmp"
)

// Stream is a captured TCP connection.
type Stream struct {
	Conn    *net.TCPConn
	Dst     netip.AddrPort // where the process was connecting; never IPv4-mapped
	Process *Process       // nil if unknown
	Ahead   []byte         // what has already been read from Conn
}

// Packet is a captured UDP datagram, or the trace of a packet of another
// protocol that capture has already dropped.
type Packet struct {
	Proto    Proto
	Src, Dst netip.AddrPort // never IPv4-mapped; ports are 0 unless Proto is UDP
	Data     []byte         // the UDP payload, owned by the receiver
	Process  *Process       // nil if unknown
	Sender   Sender         // nil unless Proto is UDP
}

// Sender is the way back to the socket that sent a datagram.
// It stays valid for the whole run and is safe for concurrent use.
type Sender interface {
	// Reply delivers data as if it came from the datagram's destination.
	Reply(data []byte) error
	// Refuse reports the port unreachable, so that the sender fails at once.
	Refuse() error
}

// Handler takes what capture yields.
type Handler interface {
	// ServeStream runs on a goroutine of its own and closes the connection.
	ServeStream(Stream)
	// ServePacket is called from capture's read loop, so it must not block.
	ServePacket(Packet)
}

// Target is a destination as policy sees it.
type Target struct {
	// Host is a lower-case ASCII name with no trailing dot, or an address
	// with no brackets.
	Host string
	// Port is 0 for a lookup: is any port of this host allowed?
	Port uint16
	// Method and Path are set for an HTTP request. Path is as sent, still
	// escaped, without the query.
	Method, Path string
}

// Decision is the answer about a target or a file.
type Decision struct {
	Allow bool
	// Rule names what decided, in printable ASCII, such as
	// "deny paste.example.net" or "observe".
	Rule string
	// Hint says what would lift a denial, such as "--allow-host example.com".
	Hint string
	// Listed means that an allow rule matched, not merely the mode's default.
	Listed bool
	// PerRequest, on an allowed target with no method, means that only its
	// HTTP requests can be judged: bytes that cannot be read are refused.
	PerRequest bool
	// Passthrough means that TLS to the target is relayed, not decrypted.
	Passthrough bool
}
