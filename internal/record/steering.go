package record

import "github.com/rontye/rontye/flow"

// Ask is a connection that is held for a person's answer.
type Ask struct {
	Host   string `json:"host"`
	Port   uint16 `json:"port"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	// Rule is what would deny it, and Pattern the allow rule that lifts that.
	Rule    string `json:"rule"`
	Pattern string `json:"pattern"`
	flow.Who
}

// Reach is how far an answer goes.
type Reach string

// The answers. Silence stands for none in time.
const (
	Once    Reach = "once"
	ThisRun Reach = "run"
	Always  Reach = "always"
	No      Reach = "no"
	Silence Reach = "silence"
)

// Answer is what a person said of a host, asked or not.
type Answer struct {
	Host   string `json:"host"` // a pattern
	Answer Reach  `json:"answer"`
}

func (Ask) Type() string    { return "ask" }
func (Answer) Type() string { return "answer" }

// Private gives the question as a record would hold it.
func (a Ask) Private(scrub func(string) string) Ask {
	p := privacy{scrub}
	a.Host, a.Pattern, a.Rule = p.text(a.Host, maxHost), p.text(a.Pattern, maxText), p.text(a.Rule, maxText)
	a.Method, a.Path, a.Who = p.method(a.Method), p.path(cutQuery(a.Path), false), p.who(a.Who)
	return a
}

func (a Ask) sentence() string {
	if a.Method == "" {
		return hostPort(a.Host, a.Port) + because(a.Rule, "") + by(a.Who)
	}
	return a.Method + " " + webHost(a.Host, a.Port) + a.Path + because(a.Rule, "") + by(a.Who)
}

func (a Answer) sentence() string {
	switch a.Answer {
	case Once:
		return a.Host + " allowed once"
	case ThisRun:
		return a.Host + " allowed for this run"
	case Always:
		return a.Host + " allowed always"
	case Silence:
		return a.Host + " refused: nobody answered"
	}
	return a.Host + " refused"
}
