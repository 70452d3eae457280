package jsontree

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// Escapes maps the letter of a two-byte escape to what it stands for, or to 0.
type Escapes [256]byte

// Dropped marks an escape that stands for nothing.
const Dropped = 0x80

// Slack is the room that CopyShort needs in dst beyond the length of src.
const Slack = 2 * block

const block = 64

var short = Escapes{'n': '\n', 't': '\t', 'r': '\r', 'b': '\b', 'f': '\f', '"': '"', '\\': '\\', '/': '/'}

// CopyShort copies the start of src and undoes its two-byte escapes. It stops at
// any other escape, at limit, and some way before the end of src. No escape's
// letter may stand at limit.
//
// Source code has an escape every few bytes, too close for IndexByte to pay, so
// it finds all those of a block at once and copies more than is needed.
func CopyShort(dst, src []byte, limit int, escapes *Escapes) (read, written int) {
	for read < limit && read+2*block+1 < len(src) {
		in, out := (*[2*block + 2]byte)(src[read:]), (*[2 * block]byte)(dst[written:])
		size := min(block, limit-read)
		i, n := 0, 0
		for found := backslashes((*[block]byte)(in[:])) & (^uint64(0) >> ((block - size) & 63)); found != 0; {
			at := bits.TrailingZeros64(found) & 63
			move(out[n&63:], in[i&63:])
			n += at - i
			c := escapes[in[at+1]]
			if c == 0 {
				return read + at, written + n
			}
			out[n&127] = c
			i, n, found = at+2, n+1-int(c>>7), found&^(3<<at)
		}
		if i < size {
			move(out[n&63:], in[i&63:])
			i, n = size, n+size-i
		}
		read, written = read+i, written+n
	}
	return read, written
}

// move copies a block. Without the variable it would be a call, for fear of overlap.
func move(dst, src []byte) {
	b := [block]byte(src)
	*(*[block]byte)(dst) = b
}

// backslashes has a bit for each one in b.
func backslashes(b *[block]byte) uint64 {
	word := func(w uint64) uint64 {
		const ones, lows = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f
		w ^= ones * '\\'
		// The product gathers the top bit of each byte.
		return ^(w&lows + lows | w | lows) * 0x0002040810204081 >> 56
	}
	le := binary.LittleEndian
	return word(le.Uint64(b[:])) | word(le.Uint64(b[8:]))<<8 | word(le.Uint64(b[16:]))<<16 | word(le.Uint64(b[24:]))<<24 |
		word(le.Uint64(b[32:]))<<32 | word(le.Uint64(b[40:]))<<40 | word(le.Uint64(b[48:]))<<48 | word(le.Uint64(b[56:]))<<56
}

// unescape decodes raw into buf, which it may replace.
func unescape(buf, raw []byte) []byte {
	// Only a broken escape grows, by half.
	size := len(raw) + len(raw)/2 + Slack
	out := slices.Grow(buf[:0], size)[:size]
	for i, n := 0, 0; ; {
		read, written := CopyShort(out[n:], raw[i:], len(raw)-i, &short)
		i, n = i+read, n+written
		plain := bytes.IndexByte(raw[i:], '\\')
		if plain < 0 {
			return out[:n+copy(out[n:], raw[i:])]
		}
		i, n = i+plain, n+copy(out[n:], raw[i:i+plain])
		r, width := escaped(raw[i:])
		i, n = i+width, n+utf8.EncodeRune(out[n:], r)
	}
}

// escaped decodes the escape at the start of raw.
func escaped(raw []byte) (r rune, width int) {
	if len(raw) < 2 {
		return utf8.RuneError, 1
	}
	if c := short[raw[1]]; c != 0 {
		return rune(c), 2
	}
	switch r = codeUnit(raw); {
	case r < 0:
		return utf8.RuneError, 2
	case !utf16.IsSurrogate(r):
		return r, 6
	}
	if r = utf16.DecodeRune(r, codeUnit(raw[6:])); r == utf8.RuneError {
		return r, 6
	}
	return r, 12
}

func codeUnit(raw []byte) rune {
	if len(raw) < 6 || raw[0] != '\\' || raw[1] != 'u' {
		return -1
	}
	n, err := strconv.ParseUint(string(raw[2:6]), 16, 16)
	if err != nil {
		return -1
	}
	return rune(n)
}
