package classify

import "fmt"

// converse reads Bedrock's Converse API, whose events are named by their
// frames. A refused call becomes a text block at the same index.
type converse struct{ blocks int64 }

func bedrockCall(v value) (written, bool) {
	use := v.Get("toolUse")
	c := Call{ID: use.Get("toolUseId").Str(), Name: use.Get("name").Str(), Server: use.Get("type").Is("server_tool_use")}
	return written{Call: c, args: use.Get("input")}, use.IsObject()
}

func (d *converse) read(s *stream, root value) bool {
	k := key{index: root.Get("contentBlockIndex").Int()}
	d.blocks = max(d.blocks, k.index+1)
	u := root.Get("usage")
	s.usage(u.Get("inputTokens").Int()+u.Get("cacheReadInputTokens").Int()+u.Get("cacheWriteInputTokens").Int(),
		u.Get("outputTokens").Int())
	switch string(s.ev.name) {
	case "contentBlockDelta":
		delta := root.Get("delta")
		if b := s.byKey[k]; b != nil {
			s.extend(b, delta.Get("toolUse").Get("input"))
		} else {
			s.say(delta.Get("text"))
		}
	case "contentBlockStart":
		if w, ok := bedrockCall(root.Get("start")); ok {
			s.open(k, w)
		}
	case "contentBlockStop":
		s.endBlock(k)
	case "messageStart":
	case "messageStop":
		s.stop()
	case "metadata":
		s.finish()
	default:
		content := root.Get("output").Get("message").Get("content")
		for _, part := range content.Items() {
			if w, ok := bedrockCall(part); ok {
				s.whole(w)
			} else {
				s.sayWhole(part.Get("text"))
			}
		}
		if !content.IsArray() {
			return false
		}
		s.finish()
	}
	return true
}

func (d *converse) refuse(s *stream, ev *event, root value) []payload {
	edits := s.stopEdit(0, root.Get("stopReason"), "tool_use", "end_turn")
	switch string(ev.name) {
	case "contentBlockStart", "contentBlockDelta", "contentBlockStop":
		if b := ev.struck(); b != nil {
			return converseBlock(b.key.index, b.show())
		}
	case "messageStop":
		return append(converseBlock(d.blocks, s.takeNotice()), same(root, edits...)...)
	default:
		edits = append(edits, s.replaceCalls(ev, root.Get("output").Get("message").Get("content"), true, bedrockCall,
			func(_ *block, text string) string { return `{"text":` + quote(text) + `}` })...)
	}
	return same(root, edits...)
}

// converseBlock has no start event, as text blocks have none.
func converseBlock(index int64, text string) []payload {
	if text == "" {
		return nil
	}
	return []payload{
		{"contentBlockDelta", fmt.Sprintf(`{"contentBlockIndex":%d,"delta":{"text":%s}}`, index, quote(text))},
		{"contentBlockStop", fmt.Sprintf(`{"contentBlockIndex":%d}`, index)},
	}
}
