package classify

import (
	"bytes"
	"slices"
	"strings"
	"sync"

	"github.com/rontye/rontye/classify/jsontree"
)

// refusalMark starts the text that takes a refused call's place.
const refusalMark = "[rontye] Refused"

const maxRemembered = 4096

// Refusals remembers the latest replies in which a call was refused. The zero
// value is ready, and safe for concurrent use. Keep one for a run.
type Refusals struct {
	mu      sync.Mutex
	results map[string][]string // by reply or conversation: results owed, as JSON
	order   []string
}

func (m *Refusals) set(id string, results []string) {
	if m == nil || id == "" {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.results[id]; !known {
		if len(results) == 0 {
			return
		}
		if m.results == nil {
			m.results = map[string][]string{}
		}
		if m.order = append(m.order, id); len(m.order) > maxRemembered {
			delete(m.results, m.order[0])
			m.order = m.order[1:]
		}
	}
	m.results[id] = results
}

// owed keeps the entry, since the agent may send its request again.
func (m *Refusals) owed(id string) string {
	if m == nil {
		return ""
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Join(m.results[id], ",")
}

// Settle mends what earlier refusals left in the conversation. Above all, a
// server that keeps the history believes a refused call pending, so a result
// is added for it. Call it on every request, before [Request.Rewrite].
func (r *Request) Settle(refusals *Refusals) error {
	switch r.Protocol {
	case OpenAIResponses:
		return r.apply(r.settleResponses(refusals))
	case AnthropicMessages:
		if err := r.apply(r.refusalsFirst(anthropicCall)); err != nil {
			return err
		}
		return r.apply(r.settleThread(refusals))
	case BedrockConverse:
		return r.apply(r.refusalsFirst(bedrockCall))
	}
	return nil
}

func (r *Request) settleResponses(refusals *Refusals) (edits []Edit) {
	input := r.turns()
	for _, item := range input.Items() {
		// The server cannot look up a message that we made.
		if id := item.Get("id"); bytes.HasPrefix(id.Bytes(), []byte(refusalItem)) && !item.Get("content").Exists() {
			edits = append(edits, item.Replace(`{"role":"assistant","content":"`+refusalMark+` a tool call."}`))
		}
	}
	owed := refusals.owed(r.root.Get("previous_response_id").Str())
	if owed == "" {
		owed = refusals.owed(r.conversation)
	}
	switch {
	case owed == "":
	case input.IsArray():
		edits = slices.Insert(edits, 0, input.Prepend(owed))
	case input.IsString():
		edits = append(edits, input.Replace(`[`+owed+`,{"role":"user","content":`+string(input.Raw())+`}]`))
	default:
		edits = append(edits, r.root.Replace(r.root.With("input", "["+owed+"]")))
	}
	return edits
}

func (r *Request) settleThread(refusals *Refusals) []Edit {
	owed := refusals.owed(r.root.Get("thread").Get("previous_message_id").Str())
	if owed == "" || !r.turns().IsArray() {
		return nil
	}
	first := r.turns().At(0)
	switch content := first.Get("content"); {
	case !first.Get("role").Is("user") || !content.Exists():
		return []Edit{r.turns().Prepend(`{"role":"user","content":[` + owed + `]}`)}
	case content.IsArray():
		return []Edit{content.Prepend(owed)}
	default:
		return []Edit{content.Replace("[" + owed + "," + anthropicText(content.Str()) + "]")}
	}
}

// refusalsFirst moves our text ahead of the calls in its turn, as Claude
// models want results to follow their calls with no text between.
func (r *Request) refusalsFirst(read func(value) (written, bool)) (edits []Edit) {
	for _, turn := range r.turns().Items() {
		if !turn.Get("role").Is("assistant") {
			continue
		}
		firstCall, previousEnd := -1, 0
		for _, part := range turn.Get("content").Items() {
			start, end := part.Span()
			if firstCall < 0 {
				if !part.Get("text").Exists() {
					if w, ok := read(part); ok && !w.Server {
						firstCall = start
					}
				}
			} else if bytes.HasPrefix(part.Get("text").Bytes(), []byte(refusalMark)) {
				edits = append(edits,
					Edit{Start: firstCall, End: firstCall, With: string(part.Raw()) + ","},
					Edit{Start: previousEnd, End: end})
			}
			previousEnd = end
		}
	}
	return edits
}

func quote(s string) string { return jsontree.Quote(s) }
