package jsontree

import (
	"bytes"
	"iter"
	"strconv"
)

// Value is a place in a tree. The zero Value stands for one that is absent,
// and every method that reads accepts it.
type Value struct {
	t *Tree
	i int32
}

// Span is the value's byte range in its document.
func (v Value) Span() (start, end int) {
	if v.t == nil {
		return 0, 0
	}
	n := v.t.nodes[v.i]
	return int(n.start), int(n.end)
}

// Raw is the value as written.
func (v Value) Raw() []byte {
	if v.t == nil {
		return nil
	}
	start, end := v.Span()
	return v.t.src[start:end:end]
}

func (v Value) first() byte {
	if v.t == nil {
		return 0
	}
	return v.t.src[v.t.nodes[v.i].start]
}

// Exists reports whether the value is present and not null.
func (v Value) Exists() bool { return v.t != nil && v.first() != 'n' }

// IsString reports whether the value is a string.
func (v Value) IsString() bool { return v.first() == '"' }

// IsObject reports whether the value is an object.
func (v Value) IsObject() bool { return v.first() == '{' }

// IsArray reports whether the value is an array.
func (v Value) IsArray() bool { return v.first() == '[' }

// Bool reports whether the value is true.
func (v Value) Bool() bool { return v.first() == 't' }

// Int is the value as an integer, or 0.
func (v Value) Int() int64 {
	if !v.Exists() {
		return 0
	}
	n, _ := strconv.ParseInt(string(v.Raw()), 10, 64)
	return n
}

// Bytes is a string's decoded content, or nil. It may share the document's
// memory.
func (v Value) Bytes() []byte {
	var buf []byte
	return v.Decode(&buf)
}

// Decode is Bytes with a buffer to reuse.
func (v Value) Decode(buf *[]byte) []byte {
	if !v.IsString() {
		return nil
	}
	raw := v.Raw()
	raw = raw[1 : len(raw)-1]
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw
	}
	*buf = unescape(*buf, raw)
	return *buf
}

// Str is a string's decoded content, or "".
func (v Value) Str() string { return string(v.Bytes()) }

// Text is a string's content, any other value's JSON, or "" for none.
func (v Value) Text() string {
	if v.IsString() || !v.Exists() {
		return v.Str()
	}
	return string(v.Raw())
}

// Is reports whether the value is the string s.
func (v Value) Is(s string) bool {
	if !v.IsString() {
		return false
	}
	raw := v.Raw()
	raw = raw[1 : len(raw)-1]
	if len(raw) <= len(s) {
		return string(raw) == s
	}
	// Only escapes make the written form longer, by six times at most.
	return len(raw) <= 6*len(s) && (raw[0] == s[0] || raw[0] == '\\') && string(v.Bytes()) == s
}

// Get is an object's member.
func (v Value) Get(key string) (found Value) {
	if !v.IsObject() {
		return found
	}
	nodes := v.t.nodes
	for i := v.i + 1; i < nodes[v.i].next; i = nodes[i+1].next {
		if (Value{v.t, i}).Is(key) {
			found = Value{v.t, i + 1}
		}
	}
	return found
}

// Or is v if it exists, else other.
func (v Value) Or(other Value) Value {
	if v.Exists() {
		return v
	}
	return other
}

// Members yields an object's keys and values.
func (v Value) Members() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		if !v.IsObject() {
			return
		}
		nodes := v.t.nodes
		for i := v.i + 1; i < nodes[v.i].next && yield(Value{v.t, i}, Value{v.t, i + 1}); {
			i = nodes[i+1].next
		}
	}
}

// Items yields an array's positions and elements.
func (v Value) Items() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		if !v.IsArray() {
			return
		}
		nodes := v.t.nodes
		for n, i := 0, v.i+1; i < nodes[v.i].next && yield(n, Value{v.t, i}); n++ {
			i = nodes[i].next
		}
	}
}

// Strings yields every string and key within the value, in order.
func (v Value) Strings() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for i := v.i; v.t != nil && i < v.t.nodes[v.i].next; i++ {
			if s := (Value{v.t, i}); s.IsString() && !yield(s) {
				return
			}
		}
	}
}

// At is an array's element.
func (v Value) At(n int) Value {
	for i, item := range v.Items() {
		if i == n {
			return item
		}
	}
	return Value{}
}
