package guard

import (
	"cmp"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/policy"
)

// Shared is the configuration of a system-wide gateway, which all its guards
// follow and a reload replaces.
type Shared struct {
	Policy *policy.Policy
	Tools  func() []config.ToolRule
	Expect func(host string, port uint16) bool
}

// ConnectLine is the record's line for a flow.
func ConnectLine(o gateway.Opened, who flow.Who) flow.Connect {
	f, d := o.Flow, o.Decision
	return flow.Connect{
		Host: f.Host, Port: f.Port, Proto: f.Proto, Allowed: d.Allow, Rule: d.Rule, Hint: cmp.Or(o.Hint, d.Hint),
		Uninspected: o.Uninspected, Error: o.Error, Who: who,
	}
}

// RequestLine is the record's line for an exchange that no stage followed.
func RequestLine(x *gateway.Exchange, who flow.Who) flow.Request {
	line := flow.Request{
		Method: x.Target.Method, Host: x.Target.Host, Port: x.Target.Port, Path: x.Target.Path,
		Status: x.Status, BytesUp: x.BytesUp, BytesDown: x.BytesDown, Hint: cmp.Or(x.Hint, x.Decision.Hint), Error: x.Error, Who: who,
	}
	if !x.Decision.Allow {
		line.Rule = x.Decision.Rule
	}
	return line
}
