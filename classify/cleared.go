package classify

import (
	"hash/maphash"
	"sync"
)

const (
	// minCleared is the length below which a string is cheaper to read again.
	minCleared = 96
	maxCleared = 1 << 16
)

// Cleared remembers the long strings in which a search has found nothing, since
// an agent resends its history with each request. It holds only their hashes,
// under a seed that no sender knows. It is good for as long as what is searched
// for stays the same, and is safe for concurrent use.
type Cleared struct {
	seed maphash.Seed
	mu   sync.Mutex
	set  map[clearance]struct{}
}

// clearance is a string, and the way in which it was read.
type clearance struct {
	hash uint64
	as   reading
}

type reading uint8

const (
	asWritten reading = iota
	asText
	asNested
)

// NewCleared returns an empty one.
func NewCleared() *Cleared {
	return &Cleared{seed: maphash.MakeSeed(), set: map[clearance]struct{}{}}
}

// unless calls search, unless it has found nothing in raw before. c may be nil.
func (c *Cleared) unless(raw []byte, as reading, search func() (found bool)) {
	if c == nil || len(raw) < minCleared {
		search()
		return
	}
	key := clearance{maphash.Bytes(c.seed, raw), as}
	c.mu.Lock()
	_, known := c.set[key]
	c.mu.Unlock()
	if known || search() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.set) >= maxCleared {
		clear(c.set)
	}
	c.set[key] = struct{}{}
}

// Rewrite is [Request.Rewrite], less the strings for which find has had no edit.
func (c *Cleared) Rewrite(r *Request, find func(text []byte) []Edit) error {
	w := rewriter{find: find, cleared: c}
	w.walk(r.root, false)
	return r.apply(w.edits)
}

// Search offers all of a request's JSON as it is written: each long string that
// is not cleared, with its quotes, and then the rest in one piece.
func (c *Cleared) Search(r *Request, search func(json []byte) (found bool)) {
	var rest []byte
	done := 0
	for v := range r.root.Strings() {
		if raw := v.Raw(); len(raw) >= minCleared {
			c.unless(raw, asWritten, func() bool { return search(raw) })
			start, end := v.Span()
			rest, done = append(rest, r.json[done:start+1]...), end-1
		}
	}
	search(append(rest, r.json[done:]...))
}
