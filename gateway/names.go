package gateway

import (
	"encoding/binary"
	"net/netip"
	"sync"
)

// The pool is 28.64.0.0/15 and 2e00:726f:6e74::/111. Guards against SSRF refuse
// the ranges that are set aside for private or special use, so these are ordinary
// unicast ranges in which no public service lives.
const (
	poolBase4 = 28<<24 | 64<<16
	poolBase6 = 0x2e00_726f_6e74_0000
	poolSize  = 1 << 17
	// maxNames leaves out the addresses that end in .0 and .255, which some
	// programs take for a network or a broadcast.
	maxNames = poolSize / 256 * 254
)

// namePool gives each name an address of each family, for good: a client may
// keep an answer for ever.
type namePool struct {
	mu    sync.RWMutex
	index map[string]int
	names []string
}

// addrs returns the addresses of name, unless the pool is used up.
func (p *namePool) addrs(name string) (v4, v6 netip.Addr, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i, known := p.index[name]
	if !known {
		if i = len(p.names); i >= maxNames {
			return v4, v6, false
		}
		if p.index == nil {
			p.index = map[string]int{}
		}
		p.index[name], p.names = i, append(p.names, name)
	}
	offset := uint32(i/254<<8 | (i%254 + 1))
	var b [16]byte
	binary.BigEndian.PutUint32(b[:], poolBase4+offset)
	v4 = netip.AddrFrom4([4]byte(b[:]))
	binary.BigEndian.PutUint64(b[:], poolBase6)
	binary.BigEndian.PutUint32(b[12:], offset)
	return v4, netip.AddrFrom16(b), true
}

// name returns the name that has addr, if any, and whether addr is in the pool.
func (p *namePool) name(addr netip.Addr) (name string, pooled bool) {
	offset := poolOffset(addr)
	if offset >= poolSize {
		return "", false
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	low := int(offset & 0xff)
	if i := int(offset>>8)*254 + low - 1; low != 0 && low != 255 && i < len(p.names) {
		name = p.names[i]
	}
	return name, true
}

func inPool(addr netip.Addr) bool { return poolOffset(addr) < poolSize }

func poolOffset(addr netip.Addr) uint64 {
	b := addr.As16()
	switch {
	case addr.Unmap().Is4():
		return uint64(binary.BigEndian.Uint32(b[12:]) - poolBase4)
	case binary.BigEndian.Uint64(b[:]) == poolBase6:
		return binary.BigEndian.Uint64(b[8:])
	}
	return poolSize
}
