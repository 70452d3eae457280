package classify

// gemini reads generateContent, whose calls come whole. A refused call becomes
// a text part.
type gemini struct {
	// signature is that of a refused call. Only a turn's first call has one,
	// and the server wants it on whichever call now comes first.
	signature string
}

func geminiCall(part value) (written, bool) {
	if f := part.Get("functionCall").Or(part.Get("function_call")); f.IsObject() {
		return written{Call: Call{ID: f.Get("id").Str(), Name: f.Get("name").Str()}, args: f.Get("args")}, true
	}
	code := part.Get("executableCode")
	return written{Call: Call{Name: "code_execution", Server: true}, args: code}, code.IsObject()
}

// geminiBody opens Code Assist's envelope.
func geminiBody(root value) value { return root.Get("response").Or(root) }

func (*gemini) read(s *stream, root value) bool {
	body := geminiBody(root)
	s.ambiguous(body != root && root.Get("candidates").Exists())
	s.head(body.Get("responseId"), body.Get("modelVersion"))
	u := body.Get("usageMetadata")
	s.usage(u.Get("promptTokenCount").Int(), u.Get("candidatesTokenCount").Int()+u.Get("thoughtsTokenCount").Int())
	for _, candidate := range body.Get("candidates").Items() {
		for _, part := range candidate.Get("content").Get("parts").Items() {
			if f := part.Get("functionCall"); f.Get("willContinue").Bool() || f.Get("partialArgs").Exists() {
				s.failure = ErrPartialArgs
			}
			if w, ok := geminiCall(part); ok {
				s.whole(w)
			} else if !part.Get("thought").Bool() {
				s.say(part.Get("text"))
			}
		}
		if len(candidate.Get("finishReason").Bytes()) > 0 {
			s.stop()
		}
	}
	return body.Get("candidates").Or(u).Or(body.Get("promptFeedback")).Exists()
}

func (d *gemini) refuse(s *stream, ev *event, root value) []payload {
	var edits []Edit
	text := func(text string) string { return `{"text":` + quote(paragraph(text)) + `}` }
	for _, candidate := range geminiBody(root).Get("candidates").Items() {
		parts := candidate.Get("content").Get("parts")
		for _, part := range parts.Items() {
			if _, ok := geminiCall(part); !ok {
				continue
			}
			switch b, own := ev.nextCall(), part.Get("thoughtSignature"); {
			case b.refusal != "":
				edits = append(edits, part.Replace(text(b.refusal)))
				if own.Exists() {
					d.signature = string(own.Raw())
				}
			case d.signature != "" && !b.Server:
				if !own.Exists() {
					edits = append(edits, part.Replace(part.With("thoughtSignature", d.signature)))
				}
				d.signature = ""
			}
		}
		switch {
		case s.notice == "" || !ev.tail || !candidate.IsObject():
		case parts.IsArray():
			edits = append(edits, parts.Append(text(s.takeNotice())))
		default:
			edits = append(edits, candidate.Replace(candidate.With("content", `{"role":"model","parts":[`+text(s.takeNotice())+`]}`)))
		}
	}
	return same(root, edits...)
}
