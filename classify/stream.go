package classify

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/rontye/rontye/classify/jsontree"
)

// dialect is all that is particular to one protocol's replies.
type dialect interface {
	// read tells s what an event holds, and reports whether it knew the event.
	read(s *stream, root value) bool
	// refuse gives what to send for an event once anything has been refused.
	// It sees every later event in order; root is parsed after restoring.
	refuse(s *stream, ev *event, root value) []payload
}

// sink takes what a stream releases.
type sink interface {
	pass(frame)
	write(old frame, p payload)
}

// event is a frame and what keeps it waiting.
type event struct {
	frame
	calls   []*block // in the order in which the event has them
	edits   []Edit
	partial int  // pieces that may end in the start of a token
	text    bool // it carries text for the user
	tail    bool // it comes at or after the reply's stop
	// loose means that its text has no position among the calls.
	loose bool
}

// stream is one reply in neutral form: it assembles calls, runs the hooks, and
// releases each event when nothing holds it any more.
type stream struct {
	request *Request
	hooks   Hooks
	dialect dialect
	sink    sink
	tree    jsontree.Tree

	ev        *event // being read
	queue     []*event
	heldTexts int // events in the queue that carry text
	size      int // bytes kept

	reply   Reply
	text    strings.Builder
	calls   []*block
	settled int // calls before this one are closed
	byKey   map[key]*block
	prose   carry
	refused []*block
	notice  string // a judge's refusal of a reply without calls

	failure                      Unreadable // of the event being read
	heard, known, stopped, over  bool
	judged, complained, reported bool
	editing                      bool // something was refused
	remembered                   int
}

func newStream(r *Request, hooks Hooks, out sink) *stream {
	s := &stream{request: r, hooks: hooks, sink: out}
	switch r.Protocol {
	case AnthropicMessages:
		s.dialect = &anthropic{}
	case OpenAIChat:
		s.dialect = &chat{}
	case OpenAIResponses:
		s.dialect = &responses{}
	case GeminiGenerate:
		s.dialect = &gemini{}
	case OllamaChat, OllamaGenerate:
		s.dialect = ollama{}
	case BedrockConverse:
		s.dialect = &converse{}
	}
	return s
}

// unreadable reports why, and returns it if the reply must not go on.
func (s *stream) unreadable(why Unreadable) error {
	if !s.complained && s.hooks.Unreadable != nil {
		s.hooks.Unreadable(why)
	}
	s.complained = true
	if s.hooks.holding() {
		return why
	}
	return nil
}

// feed reads one frame, whose bytes it does not keep.
func (s *stream) feed(f frame) error {
	ev := &event{frame: f}
	s.ev, s.failure = ev, ""
	switch {
	case len(f.data) == 0:
	case string(f.data) == "[DONE]":
		ev.data = nil
		s.finish()
	default:
		s.heard = true
		if root, err := s.tree.Parse(f.data); err != nil {
			ev.data, s.failure = nil, reason(err)
		} else if s.dialect.read(s, root) || root.Get("error").Exists() {
			s.known = true
		}
	}
	if s.failure != "" {
		if err := s.unreadable(s.failure); err != nil {
			return err
		}
	}
	ev.tail = s.stopped
	if s.over && s.settled == len(s.calls) {
		s.judge()
	}
	s.release()
	if s.ready(ev) && (len(s.queue) == 0 || s.overtakes(ev)) {
		s.emit(ev)
	} else {
		s.hold(ev)
	}
	if s.size > MaxBody || len(s.calls) > MaxCalls || len(s.reply.Calls) > MaxCalls {
		return ErrTooLarge
	}
	return nil
}

func (s *stream) overtakes(ev *event) bool {
	return ev.idle || ev.loose && len(ev.calls) == 0 && !ev.tail && s.heldTexts == 0
}

// eventCost is about what a waiting event takes beyond its bytes.
const eventCost = 256

func (s *stream) hold(ev *event) {
	ev.raw, ev.data, ev.name = bytes.Clone(ev.raw), bytes.Clone(ev.data), bytes.Clone(ev.name)
	s.queue = append(s.queue, ev)
	s.count(ev, 1)
}

func (s *stream) count(ev *event, sign int) {
	s.size += sign * (len(ev.raw) + len(ev.data) + eventCost)
	if ev.text {
		s.heldTexts += sign
	}
}

func (s *stream) ready(ev *event) bool {
	if ev.partial > 0 {
		return false
	}
	if s.hooks.Judge != nil && !s.judged && ev.tail && !ev.idle {
		return false
	}
	if s.hooks.holding() {
		for _, b := range ev.calls {
			if !b.Server && (!b.closed || s.hooks.Judge != nil && !s.judged) {
				return false
			}
		}
	}
	return true
}

func (s *stream) release() {
	for len(s.queue) > 0 && s.ready(s.queue[0]) {
		ev := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		s.count(ev, -1)
		s.emit(ev)
	}
}

func (s *stream) emit(ev *event) {
	data := jsontree.Apply(ev.data, ev.edits)
	var out []payload
	edited := false
	if s.editing && len(data) > 0 {
		s.remember()
		// It parsed before, and restoring changes only the inside of strings.
		root, _ := s.tree.Parse(data)
		out = s.dialect.refuse(s, ev, root)
		edited = len(out) != 1 || out[0].json != string(data)
	}
	switch {
	case edited:
		for _, p := range out {
			s.sink.write(ev.frame, p)
		}
	case len(ev.edits) > 0:
		s.sink.write(ev.frame, payload{json: string(data)})
	default:
		s.sink.pass(ev.frame)
	}
}

// same is the answer of a dialect that only edits an event.
func same(root value, edits ...Edit) []payload {
	start, _ := root.Span()
	for i := range edits {
		edits[i].Start -= start
		edits[i].End -= start
	}
	return []payload{{json: string(jsontree.Apply(root.Raw(), edits))}}
}

// remember notes the results that the server will miss, before the agent can
// send its next request.
func (s *stream) remember() {
	d, ok := s.dialect.(interface{ result(*block) string })
	if !ok || s.remembered == len(s.refused) {
		return
	}
	results := make([]string, len(s.refused))
	for i, b := range s.refused {
		results[i] = d.result(b)
	}
	s.hooks.Refusals.set(s.request.conversation, results)
	if s.reply.ID != "" {
		s.hooks.Refusals.set(s.reply.ID, results)
		s.remembered = len(results)
	}
}

// head takes the reply's id and model, the first time that they are given.
func (s *stream) head(id, model value) {
	if s.reply.ID == "" && id.IsString() {
		if s.reply.ID = label(id.Str()); len(s.refused) == 0 {
			// The server has taken the results that its conversation was owed.
			s.hooks.Refusals.set(s.request.conversation, nil)
		}
	}
	if s.reply.Model == "" {
		s.reply.Model = label(model.Str())
	}
}

// usage takes running totals, of which an event may give only one.
func (s *stream) usage(in, out int64) {
	s.reply.TokensIn, s.reply.TokensOut = max(s.reply.TokensIn, in), max(s.reply.TokensOut, out)
}

// stop marks the end of the model's output, and finish that of the reply.
func (s *stream) stop() {
	s.flush(&s.prose)
	for ; s.settled < len(s.calls); s.settled++ {
		s.close(s.calls[s.settled])
	}
	s.stopped = true
}

func (s *stream) finish() {
	s.stop()
	s.over = true
}

func (s *stream) assembled() Reply {
	r := s.reply
	r.Model, r.Text = cmp.Or(r.Model, s.request.Model), s.text.String()
	return r
}

func (s *stream) judge() {
	if s.hooks.Judge == nil || s.judged {
		return
	}
	s.judged = true
	if s.text.Len() == 0 && len(s.calls) == 0 {
		return
	}
	why := s.hooks.Judge(s.assembled())
	if why == "" {
		return
	}
	for _, b := range s.calls {
		s.refuse(b, why)
	}
	if s.editing = true; len(s.refused) == 0 {
		s.notice = refusalMark + " this reply: " + why
	}
}

// takeNotice gives the judge's notice, once.
func (s *stream) takeNotice() (text string) {
	text, s.notice = s.notice, ""
	return text
}

// end settles what the reply left open.
func (s *stream) end() error {
	if s.heard && !s.known {
		if err := s.unreadable(ErrShape); err != nil {
			return err
		}
	}
	s.finish()
	s.judge()
	s.release()
	return nil
}

// ambiguous fails an event that has two shapes at once, as the agent might
// read the other.
func (s *stream) ambiguous(both bool) {
	if both {
		s.failure = ErrShape
	}
}

func (s *stream) report() {
	if !s.reported && s.hooks.Done != nil {
		s.hooks.Done(s.assembled())
	}
	s.reported = true
}
