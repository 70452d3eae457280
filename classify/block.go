package classify

import (
	"cmp"
	"strings"

	"github.com/rontye/rontye/classify/jsontree"
)

// written is a tool call, or a piece of one, in a document.
type written struct {
	Call // less its Args
	args value
	kind string // the Responses item type
}

func (w written) call() Call {
	w.Args = w.args.Text()
	return w.orEmpty()
}

func (c Call) orEmpty() Call {
	if !c.Raw {
		c.Args = cmp.Or(c.Args, "{}")
	}
	return c
}

// key is how a protocol's later events point at a call.
type key struct {
	choice, index int64
	id            string
}

// Indexes of keys that have no place in the reply.
const (
	byItemID = -1 - iota
	byCallID
	unindexed
)

// block is a tool call being assembled.
type block struct {
	Call     // Args holds the arguments as last stated whole
	key      key
	position int // in stream.calls
	kind     string
	deltas   []byte
	carry    carry
	closed   bool
	told     *Call
	refusal  string // the text that takes its place
	shown    bool   // that text has been sent

	ender    jsontree.Ender
	complete bool   // the deltas make a whole JSON value
	alias    string // another way to read a name that came in pieces
}

// escapes reports whether a secret needs escaping inside the arguments. In
// Codex's JavaScript, it stands in a string literal.
func (c Call) escapes() bool { return !c.Raw || c.Name == "exec" }

// open starts a call, with any arguments that it has from the start.
func (s *stream) open(k key, w written) *block {
	s.flush(&s.prose)
	b := &block{Call: w.Call, key: k, kind: w.kind, position: len(s.calls)}
	s.calls = append(s.calls, b)
	s.index(k, b)
	s.state(b, w)
	return b
}

func (s *stream) index(k key, b *block) {
	if s.byKey == nil {
		s.byKey = map[key]*block{}
	}
	s.size += len(k.id) + eventCost
	s.byKey[k] = b
}

// touch ties the event being read to a call.
func (s *stream) touch(b *block) { s.ev.calls = append(s.ev.calls, b) }

func (s *stream) reopen(b *block) {
	s.touch(b)
	b.closed, s.settled = false, min(s.settled, b.position)
}

// state takes a call stated whole. Agents differ in which statement they
// believe, so deltas that said otherwise go to the hook as well.
func (s *stream) state(b *block, w written) {
	s.reopen(b)
	s.flush(&b.carry)
	if !w.Server {
		s.restoreWhole(w.args, w.escapes())
	}
	args := w.args.Text()
	if args == "" && len(b.deltas) > 0 {
		args = string(b.deltas)
	}
	if len(b.deltas) > 0 && string(b.deltas) != args {
		s.tell(b)
	}
	w.Args, w.ID, w.Name = cmp.Or(args, b.Args), cmp.Or(w.ID, b.ID), cmp.Or(w.Name, b.Name)
	s.size += len(w.Args) + len(w.Name) + len(w.ID) - len(b.Args) - len(b.deltas)
	b.Call, b.deltas = w.Call, nil
}

// extend takes the next piece of a call's arguments.
func (s *stream) extend(b *block, piece value) {
	s.reopen(b)
	text := piece.Bytes()
	if !piece.IsString() && piece.Exists() {
		text = piece.Raw()
	}
	b.deltas = append(b.deltas, text...)
	s.size += len(text)
	b.complete = b.complete || b.ender.Scan(text) >= 0
	switch {
	case b.Server:
	case piece.IsString():
		b.carry.escape = b.escapes()
		s.restorePiece(&b.carry, piece)
	default:
		s.restoreWhole(piece, true)
	}
}

// whole takes a call that comes in one piece.
func (s *stream) whole(w written) { s.close(s.open(key{index: unindexed}, w)) }

func (s *stream) close(b *block) {
	if !b.closed {
		s.flush(&b.carry)
		s.tell(b)
		b.closed = true
	}
}

// tell gives the call to the hook, unless it has had it as it now stands.
func (s *stream) tell(b *block) {
	c := b.Call
	if len(b.deltas) > 0 {
		c.Args = string(b.deltas)
	}
	if c = c.orEmpty(); b.told != nil && sameCall(*b.told, c) {
		return
	}
	b.told, s.judged = &c, false
	s.ask(b, c)
	if b.alias != "" {
		other := c
		other.Name = b.alias
		s.ask(b, other)
	}
}

func (s *stream) ask(b *block, c Call) {
	s.reply.Calls = append(s.reply.Calls, c)
	s.size += len(c.Args)
	if s.hooks.Call == nil {
		return
	}
	if why := s.hooks.Call(c); why != "" && s.hooks.holding() {
		s.refuse(b, why)
	}
}

func sameCall(a, b Call) bool {
	if !a.Raw {
		a.Args, b.Args = strings.TrimSpace(a.Args), strings.TrimSpace(b.Args)
	}
	return a == b
}

func (s *stream) refuse(b *block, why string) {
	if b.Server || b.refusal != "" {
		return
	}
	b.refusal = refusalMark + " the call to " + label(b.Name) + ", which did not run: " + why
	s.refused, s.editing = append(s.refused, b), true
}

// show gives a refused call's text, once.
func (b *block) show() string {
	if b.shown {
		return ""
	}
	b.shown = true
	return b.refusal
}

// struck is the refused call that the event is part of, if any.
func (ev *event) struck() *block {
	if len(ev.calls) > 0 && ev.calls[0].refusal != "" {
		return ev.calls[0]
	}
	return nil
}

// stopEdit changes a stop reason that promises calls, if none is left.
func (s *stream) stopEdit(choice int64, stop value, promise, plain string) []Edit {
	if !stop.Is(promise) {
		return nil
	}
	for _, b := range s.calls {
		if b.key.choice == choice && !b.Server && b.refusal == "" {
			return nil
		}
	}
	return []Edit{stop.Replace(quote(plain))}
}

// replaceCalls puts text in place of each refused call in a list of whole
// parts, and the judge's notice at its end if last is set.
func (s *stream) replaceCalls(ev *event, list value, last bool, read func(value) (written, bool), part func(*block, string) string) (edits []Edit) {
	for _, v := range list.Items() {
		if _, ok := read(v); ok {
			if b := ev.nextCall(); b.refusal != "" {
				edits = append(edits, v.Replace(part(b, b.refusal)))
			}
		}
	}
	if last && list.IsArray() && s.notice != "" {
		edits = append(edits, list.Append(part(nil, s.takeNotice())))
	}
	return edits
}

// nextCall walks the event's calls in step with a second reading of it.
func (ev *event) nextCall() *block {
	if len(ev.calls) == 0 {
		return &block{}
	}
	b := ev.calls[0]
	ev.calls = ev.calls[1:]
	return b
}

// paragraph sets text apart where a protocol has one run of text.
func paragraph(text string) string {
	if text == "" {
		return ""
	}
	return "\n" + text + "\n"
}
