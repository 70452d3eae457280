package secrets

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"
	"strings"
)

const (
	minLength = 8 // shorter values occur by chance
	gram      = 4
	maxStride = 16
)

type needle struct {
	text  string
	entry *entry
}

type candidate struct{ needle, offset int32 }

// matcher finds many strings at once. It reads four bytes in every stride, so
// it knows each needle by that many consecutive four-byte pieces. They are the
// last ones, since keys share their prefixes.
type matcher struct {
	needles []needle // sorted
	longest int
	stride  int
	shift   uint
	filter  []uint64
	grams   map[uint32][]candidate
	starts  [1 << 16 / 64]uint64 // the first two bytes of each needle
}

func newMatcher(needles []needle) *matcher {
	needles = slices.DeleteFunc(needles, func(n needle) bool { return len(n.text) < minLength })
	slices.SortFunc(needles, func(a, b needle) int { return strings.Compare(a.text, b.text) })
	m := &matcher{needles: slices.Compact(needles), stride: maxStride}
	for _, n := range m.needles {
		m.longest, m.stride = max(m.longest, len(n.text)), min(m.stride, len(n.text)-gram+1)
	}
	width := min(max(bits.Len(uint(len(m.needles)*m.stride))+7, 15), 25)
	m.shift, m.filter = uint(32-width), make([]uint64, 1<<width/64)
	m.grams = make(map[uint32][]candidate, len(m.needles)*m.stride)
	for i, n := range m.needles {
		pair := uint(n.text[0])<<8 | uint(n.text[1])
		m.starts[pair/64] |= 1 << (pair % 64)
		for offset := len(n.text) - gram; offset > len(n.text)-gram-m.stride; offset-- {
			g := binary.LittleEndian.Uint32([]byte(n.text[offset : offset+gram]))
			h := hash(g, m.shift)
			m.filter[h/64] |= 1 << (h % 64)
			m.grams[g] = append(m.grams[g], candidate{int32(i), int32(offset)})
		}
	}
	return m
}

func hash(g uint32, shift uint) uint32 { return g * 0x9e3779b1 >> (shift & 31) }

// skip returns the first probe from i on that passes the filter, or -1.
func (m *matcher) skip(text []byte, i int) int {
	filter, shift, stride := m.filter, m.shift, m.stride
	for ; i+gram <= len(text); i += stride {
		if h := hash(binary.LittleEndian.Uint32(text[i:i+gram:i+gram]), shift); filter[h/64]&(1<<(h%64)) != 0 {
			return i
		}
	}
	return -1
}

// all yields every occurrence with its start, in no set order.
func (m *matcher) all(text []byte) iter.Seq2[int, needle] {
	return func(yield func(int, needle) bool) {
		if len(m.needles) == 0 {
			return
		}
		for i := m.skip(text, 0); i >= 0; i = m.skip(text, i+m.stride) {
			for _, c := range m.grams[binary.LittleEndian.Uint32(text[i:])] {
				n, start := m.needles[c.needle], i-int(c.offset)
				if start >= 0 && hasPrefix(text[start:], n.text) && !yield(start, n) {
					return
				}
			}
		}
	}
}

// partial is the length of the longest suffix of text that more bytes could
// turn into a needle.
func (m *matcher) partial(text []byte) int {
	for i := max(0, len(text)-m.longest+1); i < len(text); i++ {
		tail := text[i:]
		if len(tail) > 1 {
			if pair := uint(tail[0])<<8 | uint(tail[1]); m.starts[pair/64]&(1<<(pair%64)) == 0 {
				continue
			}
		}
		// The first needle that sorts after tail extends it, if any does.
		at, _ := slices.BinarySearchFunc(m.needles, tail, func(n needle, tail []byte) int {
			if n.text <= string(tail) {
				return -1
			}
			return 1
		})
		if at < len(m.needles) {
			if n := m.needles[at].text; len(n) > len(tail) && n[:len(tail)] == string(tail) {
				return len(tail)
			}
		}
	}
	return 0
}

func hasPrefix(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}
