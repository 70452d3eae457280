package guard

import (
	"cmp"
	"slices"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/jsontree"
	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/judge"
)

// replyWatch follows one model reply.
type replyWatch struct {
	s     *stage
	rules []config.ToolRule
	step  *judge.Step
	// line is nil for a request that is not recorded as a model call.
	line     *flow.Model
	subagent string
	// waiting are the calls that name nothing until an enforcing judge agrees.
	waiting []saiddid.Call
	// enforcing is set if there is such a judge, and judged once it has answered.
	enforcing, judged bool
}

func saidCall(c classify.Call, subagent string) saiddid.Call {
	return saiddid.Call{ID: c.ID, Name: c.Name, Arguments: c.Args, Subagent: subagent}
}

// watchReply returns the hooks for the reply to r, of which it keeps nothing.
func (s *stage) watchReply(r *classify.Request, step *judge.Step, restore bool) classify.Hooks {
	w := &replyWatch{
		s: s, rules: s.g.toolRules(s.x.Flow.Process), step: step, subagent: r.Subagent,
		enforcing: step != nil && s.g.judge.Enforcing(),
	}
	if !r.Side && !r.Warmup {
		w.line = &flow.Model{Host: s.x.Target.Host, Protocol: string(r.Protocol), Model: r.Model}
	}
	hooks := classify.Hooks{
		Call: w.call, Hold: len(w.rules) > 0, Refusals: &s.g.refusals,
		Unreadable: w.unreadable, KeepText: step != nil, Done: w.done,
	}
	if w.enforcing {
		hooks.Judge = w.judge
	}
	if restore {
		hooks.Restore = s.g.vault
	}
	return hooks
}

func (w *replyWatch) call(c classify.Call) (refusal string) {
	call := saidCall(c, w.subagent)
	if !c.Server {
		call.Rule, refusal = deniedTool(w.rules, c)
		if refusal == "" && w.judged {
			call.Rule, refusal = ruleJudge, "it came after the judge's verdict"
		}
		if call.Blocked = refusal != ""; !call.Blocked && w.enforcing {
			w.waiting = append(w.waiting, call)
			return ""
		}
	}
	w.s.ticket.ToolCall(call)
	return refusal
}

func (w *replyWatch) judge(r classify.Reply) (refusal string) {
	refusal = w.step.Reply(w.s.x.Request.Context(), w.masked(r))
	w.judged = true
	w.release(refusal != "")
	return refusal
}

func (w *replyWatch) release(blocked bool) {
	for _, call := range w.waiting {
		if blocked {
			call.Blocked, call.Rule = true, ruleJudge
		}
		w.s.ticket.ToolCall(call)
	}
	w.waiting = nil
}

// masked is the reply as the judge may see it. A model can know a secret, such
// as when masking is off.
func (w *replyWatch) masked(r classify.Reply) classify.Reply {
	mask := func(s string) string {
		text := []byte(s)
		return string(jsontree.Apply(text, w.s.g.vault.Find(text)))
	}
	r.Text, r.Calls = mask(r.Text), slices.Clone(r.Calls)
	for i := range r.Calls {
		r.Calls[i].Args = mask(r.Calls[i].Args)
	}
	return r
}

func (w *replyWatch) unreadable(why classify.Unreadable) {
	if w.enforcing || len(w.rules) > 0 {
		// The reply ends here, so the agent gets no call that we have not read.
		w.s.unverified("a reply was cut off", why)
	} else {
		w.s.ticket.Unreadable(string(why))
	}
	w.step.Unreadable(string(why))
}

func (w *replyWatch) done(r classify.Reply) {
	w.release(true) // the reply ended before its verdict, and they were dropped
	if w.step != nil && !w.enforcing {
		w.step.Reply(w.s.x.Request.Context(), w.masked(r))
	}
	if w.line == nil {
		return
	}
	line := *w.line
	line.Model, line.TokensIn, line.TokensOut = cmp.Or(line.Model, r.Model), r.TokensIn, r.TokensOut
	line.Who = w.s.g.Who(w.s.x.Flow.Process)
	line.Subagent = cmp.Or(w.subagent, line.Subagent)
	w.s.g.sink.Emit(line)
}
