// Package jsontree indexes JSON text in one pass without decoding it, so that
// values can be found and replaced by byte range.
//
// Where a key repeats, the last one counts, as it does for the agents whose
// view of a reply must be ours.
package jsontree

import (
	"bytes"
	"errors"
	"math"
)

// Limits of one document.
const (
	MaxDepth  = 512
	MaxValues = 4 << 20 // keys count as values
)

// The errors of Parse.
var (
	ErrSyntax = errors.New("malformed JSON")
	ErrDepth  = errors.New("JSON nested too deeply")
	ErrSize   = errors.New("too many JSON values")
)

// node is a value or a key. Its children follow it, up to next.
type node struct{ start, end, next int32 }

// Tree is an index of one document. Parsing again reuses its memory and
// invalidates its values.
type Tree struct {
	src   []byte
	nodes []node
}

// Parse indexes src in a new tree.
func Parse(src []byte) (Value, error) {
	t := Tree{nodes: make([]node, 0, min(len(src)/64+16, 1<<16))}
	return t.Parse(src)
}

// Parse indexes src. It checks the structure, but not the inside of strings
// or the spelling of numbers and literals.
func (t *Tree) Parse(src []byte) (Value, error) {
	if len(src) > math.MaxInt32 {
		return Value{}, ErrSize
	}
	t.src, t.nodes = src, t.nodes[:0]
	end, err := t.value(t.space(0), 0)
	if err != nil {
		return Value{}, err
	}
	if t.space(end) != len(src) {
		return Value{}, ErrSyntax
	}
	return Value{t, 0}, nil
}

func (t *Tree) space(i int) int {
	for i < len(t.src) && IsSpace(t.src[i]) {
		i++
	}
	return i
}

// IsSpace reports whether c is white space in JSON.
func IsSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }

func (t *Tree) at(i int) byte {
	if i < len(t.src) {
		return t.src[i]
	}
	return 0
}

func (t *Tree) value(start, depth int) (end int, err error) {
	n := len(t.nodes)
	if n >= MaxValues {
		return 0, ErrSize
	}
	t.nodes = append(t.nodes, node{})
	switch c := t.at(start); c {
	case '"':
		end = stringEnd(t.src, start+1)
	case '{', '[':
		if end, err = t.children(start+1, c+2, depth+1); err != nil {
			return 0, err
		}
	default:
		for end = start; scalar(t.at(end)); end++ {
		}
	}
	if end <= start {
		return 0, ErrSyntax
	}
	t.nodes[n] = node{int32(start), int32(end), int32(len(t.nodes))}
	return end, nil
}

func (t *Tree) children(i int, closer byte, depth int) (end int, err error) {
	if depth > MaxDepth {
		return 0, ErrDepth
	}
	if i = t.space(i); t.at(i) == closer {
		return i + 1, nil
	}
	for {
		if closer == '}' {
			if t.at(i) != '"' {
				return 0, ErrSyntax
			}
			if i, err = t.value(i, depth); err != nil {
				return 0, err
			}
			if i = t.space(i); t.at(i) != ':' {
				return 0, ErrSyntax
			}
			i = t.space(i + 1)
		}
		if i, err = t.value(i, depth); err != nil {
			return 0, err
		}
		switch i = t.space(i); t.at(i) {
		case ',':
			i = t.space(i + 1)
		case closer:
			return i + 1, nil
		default:
			return 0, ErrSyntax
		}
	}
}

func scalar(c byte) bool {
	return c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z' || c == '-' || c == '+' || c == '.'
}

// stringEnd is the offset after the quote that ends the string whose content
// starts at i, or -1.
func stringEnd(src []byte, i int) int {
	for {
		n := bytes.IndexByte(src[i:], '"')
		if n < 0 {
			return -1
		}
		i += n
		j := i
		for src[j-1] == '\\' {
			j--
		}
		if (i-j)%2 == 0 {
			return i + 1
		}
		i++
	}
}

// Ender finds where an object or array ends in text that comes in pieces.
type Ender struct {
	depth           int
	quoted, escaped bool
}

// Scan returns the offset in piece just after the end, or -1.
func (e *Ender) Scan(piece []byte) int {
	for i, c := range piece {
		switch {
		case e.escaped:
			e.escaped = false
		case c == '"':
			e.quoted = !e.quoted
		case e.quoted:
			e.escaped = c == '\\'
		case c == '{' || c == '[':
			e.depth++
		case c == '}' || c == ']':
			if e.depth--; e.depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}
