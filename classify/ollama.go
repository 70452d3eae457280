package classify

// ollama reads the native chat and generate APIs, whose calls come whole.
type ollama struct{}

func (ollama) read(s *stream, root value) bool {
	s.head(value{}, root.Get("model"))
	s.usage(root.Get("prompt_eval_count").Int(), root.Get("eval_count").Int())
	m, done := root.Get("message").Or(root), root.Get("done")
	s.say(m.Get("content").Or(root.Get("response")))
	for _, v := range chatCalls(m) {
		s.whole(chatCall(v))
	}
	if done.Bool() {
		s.finish()
	}
	return done.Exists() || m != root
}

func (ollama) refuse(s *stream, ev *event, root value) []payload {
	notice := ""
	if ev.tail {
		notice = s.takeNotice()
	}
	if text := root.Get("response"); text.IsString() && notice != "" {
		return same(root, text.Replace(quote(text.Str()+paragraph(notice))))
	}
	return same(root, s.strikeCalls(ev, root.Get("message").Or(root), notice)...)
}
