package gateway

import (
	"encoding/binary"
	"slices"
)

// isQUIC reports whether a datagram can open a QUIC connection: a long header
// of a known version, padded as servers demand (RFC 9000, section 14.1).
func isQUIC(b []byte) bool {
	const minInitial, maxID = 1200, 20
	if len(b) < minInitial || b[0]&0x80 == 0 || b[5] > maxID || b[6+b[5]] > maxID {
		return false
	}
	const v1, v2, draft, mvfst, google = 1, 0x6b3343cf, 0xff0000, 0xfaceb0, 'Q'<<8 | '0'
	v := binary.BigEndian.Uint32(b[1:])
	return v == v1 || v == v2 || v>>8 == draft || v>>8 == mvfst || v>>16 == google
}

// versionNegotiation answers a datagram that isQUIC by offering only a reserved
// version, on which the client gives up (RFC 9000, section 6.2).
func versionNegotiation(b []byte) []byte {
	dst := b[5 : 6+b[5]]
	b = b[5+len(dst):]
	src := b[:1+b[0]]
	return slices.Concat([]byte{0xc0, 0, 0, 0, 0}, src, dst, []byte{0x1a, 0x2a, 0x3a, 0x4a})
}
