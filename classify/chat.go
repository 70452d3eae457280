package classify

import (
	"cmp"
	"strconv"
	"strings"
)

// chat reads Chat Completions. A refused call leaves its list, later calls
// move up, and the refusal joins the message's content.
type chat struct {
	streamed bool
	choice   int64 // the latest
	several  bool  // one choice's end is not the reply's
}

// chatCalls lists a message's calls, that of the older function_call included.
func chatCalls(m value) (calls []value) {
	for _, v := range m.Get("tool_calls").Items() {
		calls = append(calls, v)
	}
	if old := m.Get("function_call"); chatCall(old).present() {
		calls = append(calls, old)
	}
	return calls
}

func chatCall(v value) written {
	id := v.Get("id").Str()
	if custom := v.Get("custom"); custom.IsObject() && !v.Get("function").IsObject() {
		return written{Call: Call{ID: id, Name: custom.Get("name").Str(), Raw: true}, args: custom.Get("input")}
	}
	f := v.Get("function").Or(v)
	return written{Call: Call{ID: id, Name: f.Get("name").Str()}, args: f.Get("arguments")}
}

func (w written) present() bool { return w.Name != "" || w.hasArgs() }

func (w written) hasArgs() bool { return w.args.Exists() && !w.args.Is("") }

func (d *chat) read(s *stream, root value) bool {
	s.head(root.Get("id"), root.Get("model"))
	if u := root.Get("usage").Or(root.Get("x_groq").Get("usage")); u.Exists() {
		s.usage(u.Get("prompt_tokens").Int(), u.Get("completion_tokens").Int())
	} else if t := root.Get("timings"); t.Exists() { // llama.cpp
		s.usage(t.Get("prompt_n").Int()+t.Get("cache_n").Int(), t.Get("predicted_n").Int())
	}
	choices, stop := root.Get("choices"), false
	for _, choice := range choices.Items() {
		n := choice.Get("index").Int()
		if n != d.choice {
			s.flush(&s.prose)
			d.choice, d.several = n, true
		}
		delta, message := choice.Get("delta"), choice.Get("message")
		if delta.IsObject() {
			d.streamed, s.ev.loose = true, true
			chatText(delta, s.say)
			for _, v := range chatCalls(delta) {
				d.piece(s, n, v)
			}
		}
		if message.IsObject() {
			d.message(s, n, message)
		}
		stop = stop || len(choice.Get("finish_reason").Bytes()) > 0 || !d.streamed && message.IsObject()
	}
	if stop && (!d.several || !d.streamed) {
		s.stop()
	}
	return choices.IsArray()
}

// chatText visits a message's content, which some servers give in parts.
func chatText(m value, visit func(value)) {
	content := m.Get("content")
	visit(content)
	for _, part := range content.Items() {
		if part.Get("type").Is("text") {
			visit(part.Get("text"))
		}
	}
}

func (d *chat) message(s *stream, choice int64, m value) {
	if d.streamed { // a summary of what the deltas said
		chatText(m, func(v value) { s.restoreWhole(v, false) })
	} else {
		chatText(m, s.sayWhole)
	}
	for _, v := range chatCalls(m) {
		w := chatCall(v)
		b := s.byKey[key{choice: choice, index: byCallID, id: w.ID}]
		if b != nil && w.ID != "" {
			s.state(b, w)
		} else {
			b = s.open(key{choice: choice, index: unindexed}, w)
		}
		s.close(b)
	}
}

func (*chat) piece(s *stream, choice int64, v value) {
	w, k := chatCall(v), key{choice: choice, index: v.Get("index").Int()}
	b := s.byKey[k]
	if b == nil || startsAnother(b, w) {
		b = s.open(k, written{Call: w.Call})
		s.index(key{choice: choice, index: byCallID, id: w.ID}, b)
		s.ev.calls = s.ev.calls[:len(s.ev.calls)-1] // extend ties it again
	}
	b.ID = cmp.Or(b.ID, w.ID)
	if w.Name != "" && w.Name != b.Name {
		// Some clients join a name's pieces, and others keep the last.
		if b.Name != "" {
			b.alias = w.Name
		}
		b.Name = label(b.Name + w.Name)
	}
	was := b.complete
	s.extend(b, w.args)
	// Some agents run a call as soon as its arguments parse.
	if b.complete && !was && !s.hooks.holding() && !b.Raw {
		s.flush(&b.carry)
		s.tell(b)
	}
}

// startsAnother copes with servers that give every call the same index, or none.
func startsAnother(b *block, w written) bool {
	if w.Name == "" {
		return false
	}
	if w.ID == "" {
		return b.complete && w.hasArgs()
	}
	return b.ID != "" && w.ID != b.ID && (b.complete || len(b.deltas) == 0 && !w.hasArgs())
}

func (*chat) refuse(s *stream, ev *event, root value) []payload {
	var edits []Edit
	for _, choice := range root.Get("choices").Items() {
		finish, notice := choice.Get("finish_reason"), ""
		for _, m := range [...]value{choice.Get("delta"), choice.Get("message")} {
			if ev.tail && m.IsObject() {
				notice = s.takeNotice()
			}
			edits = append(edits, s.strikeCalls(ev, m, notice)...)
		}
		for _, promise := range [...]string{"tool_calls", "function_call"} {
			edits = append(edits, s.stopEdit(choice.Get("index").Int(), finish, promise, "stop")...)
		}
	}
	return same(root, edits...)
}

// strikeCalls edits a message or delta of Chat Completions or Ollama.
func (s *stream) strikeCalls(ev *event, m value, notice string) []Edit {
	var kept, changes []string
	text, changed := paragraph(notice), notice != ""
	for _, v := range chatCalls(m) {
		b := ev.nextCall()
		switch old := v == m.Get("function_call"); {
		case b.refusal != "":
			text, changed = text+paragraph(b.show()), true
			if old {
				changes = append(changes, "function_call", "")
			}
		case !old:
			entry := s.renumbered(b, v)
			kept, changed = append(kept, entry), changed || entry != string(v.Raw())
		}
	}
	if !changed || !m.IsObject() {
		return nil
	}
	list := ""
	if len(kept) > 0 {
		list = "[" + strings.Join(kept, ",") + "]"
	}
	changes = append(changes, "tool_calls", list)
	if text != "" {
		var said strings.Builder
		chatText(m, func(v value) { said.Write(v.Bytes()) })
		changes = append(changes, "content", quote(said.String()+text))
	}
	return []Edit{m.Replace(m.With(changes...))}
}

// renumbered closes the gaps that refused calls leave, which clients that
// keep calls in an array would trip over.
func (s *stream) renumbered(b *block, entry value) string {
	index := b.key.index
	for _, gone := range s.refused {
		if k := gone.key; k.choice == b.key.choice && k.index >= 0 && k.index < b.key.index && s.byKey[k] == gone {
			index--
		}
	}
	if index == b.key.index {
		return string(entry.Raw())
	}
	return entry.With("index", strconv.FormatInt(index, 10))
}
