package secrets

import (
	"bytes"
	"encoding/base32"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rontye/rontye/classify/jsontree"
)

func respell(values []needle, spellings func(string) []string) (all []needle) {
	for _, n := range values {
		for _, text := range spellings(n.text) {
			all = append(all, needle{text, n.entry})
		}
	}
	return all
}

// encodings lists the spellings of a value that remain once a [view] has
// undone escapes and line breaks.
func encodings(value string) []string {
	lower := hex.EncodeToString([]byte(value))
	all := []string{
		value, lower, strings.ToUpper(lower), strings.ReplaceAll(value, " ", "+"),
		strings.ReplaceAll(strings.ReplaceAll(value, "\n", ""), "\r", ""),
	}
	if strings.Contains(value, "%") { // in JSON, a view takes the value's own percent signs for escapes
		var w view
		w.read([]byte(jsontree.Escape(value)))
		all = append(all, jsontree.Escape(value), string(w.text))
	}
	for lead := range 3 {
		// The characters at each end also depend on the bytes beside the value.
		padded := append(make([]byte, lead), value...)
		from, to := (lead*8+5)/6, len(padded)*8/6
		all = append(all, base64.StdEncoding.EncodeToString(padded)[from:to], base64.URLEncoding.EncodeToString(padded)[from:to])
	}
	return all
}

// labelEncodings lists the spellings that remain once a name is squeezed.
func labelEncodings(value string) []string {
	all := append(encodings(value), base32.StdEncoding.EncodeToString([]byte(value))[:len(value)*8/5])
	for i, text := range all {
		all[i] = string(squeeze(nil, text))
	}
	return all
}

// squeeze keeps only letters and digits, in lower case: what is left of a
// secret that was made to fit a host name.
func squeeze(dst []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; isAlnum(c) {
			dst = append(dst, c|0x20)
		}
	}
	return dst
}

func isDigit(c byte) bool { return c-'0' < 10 }
func isLower(c byte) bool { return c-'a' < 26 }
func isUpper(c byte) bool { return c-'A' < 26 }
func isAlnum(c byte) bool { return isDigit(c) || isLower(c|0x20) }
func isHex(c byte) bool   { return isDigit(c) || (c|0x20)-'a' < 6 }
func isWord(c byte) bool  { return isAlnum(c) || c == '_' || c == '-' }

// view is a text with its percent and JSON escapes undone, and without line
// breaks.
type view struct {
	text []byte
	// mapped asks for marks, one after each escape.
	mapped bool
	marks  []mark
	used   int // of the source; the rest may be the start of an escape
}

type mark struct{ text, source int32 }

func (w *view) read(src []byte) {
	out, marks := slices.Grow(w.text[:0], len(src)+jsontree.Slack)[:len(src)+jsontree.Slack], w.marks[:0]
	i, n := 0, 0
	// JSON has no bare line breaks, and few readers need marks.
	quick := !w.mapped && bytes.IndexByte(src, '\n') < 0 && bytes.IndexByte(src, '\r') < 0
	for percent := -1; i < len(src); {
		if quick {
			if percent < i {
				if percent = bytes.IndexByte(src[i:], '%') + i; percent < i {
					percent = len(src)
				}
			}
			read, written := jsontree.CopyShort(out[n:], src[i:], percent-i, &joined)
			i, n = i+read, n+written
		}
		run := copyPlain(out[n:], src[i:])
		if i, n = i+run, n+run; i == len(src) {
			break
		}
		r, width := unescape(src[i:])
		if width == 0 {
			break
		}
		switch {
		case r == '\n' || r == '\r':
		case width == len(`\u0000`):
			n += utf8.EncodeRune(out[n:], r)
		default:
			out[n] = byte(r)
			n++
		}
		if i += width; w.mapped && (width > 1 || r < ' ') {
			marks = append(marks, mark{int32(n), int32(i)})
		}
	}
	w.text, w.marks, w.used = out[:n], marks, i
}

// joined are the two-byte escapes as a view reads them.
var joined = jsontree.Escapes{'n': jsontree.Dropped, 'r': jsontree.Dropped, 't': '\t', '"': '"', '\\': '\\', '/': '/'}

// copyPlain copies up to the first byte that may start an escape, a word at a
// time. dst has eight bytes to spare.
func copyPlain(dst, src []byte) (n int) {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; n+8 <= len(src); n += 8 {
		x := binary.LittleEndian.Uint64(src[n : n+8 : n+8])
		binary.LittleEndian.PutUint64(dst[n:n+8:n+8], x)
		// Among ASCII bytes, only one that equals the pattern borrows.
		if found := ((x ^ '%'*ones - ones) | (x ^ '\\'*ones - ones) | (x ^ '\n'*ones - ones) | (x ^ '\r'*ones - ones)) &^ x & highs; found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for ; n < len(src) && src[n] != '%' && src[n] != '\\' && src[n] != '\n' && src[n] != '\r'; n++ {
		dst[n] = src[n]
	}
	return n
}

// unescape reads one character. Its width is 0 if src ends inside an escape.
func unescape(src []byte) (r rune, width int) {
	lead, digits := 1, 2
	switch {
	case src[0] == '%':
	case src[0] != '\\':
		return rune(src[0]), 1
	case len(src) == 1:
		return 0, 0
	case src[1] == 'u':
		lead, digits = 2, 4
	default:
		if i := strings.IndexByte(`nrt"\/`, src[1]); i >= 0 {
			return rune("\n\r\t\"\\/"[i]), 2
		}
		return '\\', 1
	}
	for i := lead; i < lead+digits; i++ {
		if i == len(src) {
			return 0, 0
		}
		if !isHex(src[i]) {
			return rune(src[0]), 1
		}
	}
	code, _ := strconv.ParseUint(string(src[lead:lead+digits]), 16, 16)
	return rune(code), lead + digits
}

// source maps an offset in the view to the source, after any line breaks.
func (w *view) source(offset int) int {
	i, _ := slices.BinarySearchFunc(w.marks, offset+1, func(m mark, to int) int { return int(m.text) - to })
	if i == 0 {
		return offset
	}
	return int(w.marks[i-1].source) + offset - int(w.marks[i-1].text)
}
