package run

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/point"
	"github.com/rontye/rontye/internal/policy"
	"github.com/rontye/rontye/internal/seal"
	"github.com/rontye/rontye/landlock"
)

// lacksCapture is what a pointed run lacks beyond the seccomp rung.
const lacksCapture = "capture"

// pointing is how the command finds the gateway by its address.
type pointing struct {
	addr netip.AddrPort
	plan *point.Plan // nil in a sealed run without guardrail.listen
	// held keeps guardrail.listen for a sealed run, whose flows to a port that
	// is taken on the host are captured like any other.
	held net.Listener
}

func (p *pointing) release() {
	if p.held != nil {
		p.held.Close()
	}
}

func (r *run) pointed() bool { return r.tree.Seal.Rung == string(seal.Pointed) }

func (r *run) judged() bool { return r.cfg.Judge != "" && r.cfg.Judge != "off" }

// allowPointed adds the last rung, for a run that does no more than record.
func (r *run) allowPointed() error {
	enforces := r.cfg.Enforce || r.cfg.EnforceSaid
	switch {
	case r.Rung == seal.Pointed && enforces:
		return errors.New("--pointed cannot go with --enforce or --enforce-said, as flags or as settings: nothing keeps a pointed run to the gateway")
	case r.Rung == "" && !r.Seal && !enforces && !r.judged():
		r.rungs = append(r.rungs, seal.Pointed)
	}
	return nil
}

// point opens the gateway's own address, if the run has one, and leads the
// command there. It returns the command line.
func (r *run) point(in *inside) ([]string, error) {
	r.pointing.release()
	addr, err := ListenAddr(r.cfg)
	if err != nil || !addr.IsValid() && !r.pointed() {
		return r.Args, err
	}
	newPlan, fixed := point.Listening, addr.IsValid()
	if r.pointed() {
		r.tree.Gateway = addr
		err = errors.Unwrap(r.tree.Listen())
		addr, newPlan = r.tree.Gateway, point.Pointing
	} else if r.pointing.held, err = hold(addr); !r.tree.Plan.Shared {
		r.tree.Gateway = addr // or a listener inside would get the agent's model calls
	}
	if err != nil && fixed {
		return nil, seal.UnavailableError{Cause: fmt.Errorf("guardrail.listen: %w", err)}
	} else if err != nil {
		return nil, r.climbDown(seal.UnavailableError{Cause: err}) // there is no lower rung
	}
	plan, err := newPlan(point.Options{
		Args: r.Args, Env: AgentEnv(r.cfg, environ(r.Env).get), Dir: r.cfg.Dir, Addr: addr,
		Private: r.tree.Plan.Private, Upstream: r.cfg.Upstream, Codec: r.cfg.Codec,
	})
	if err != nil {
		return nil, err
	} else if plan.Missed != nil && r.judged() {
		return nil, seal.UnavailableError{Cause: fmt.Errorf("a pointed run cannot be judged, since %w", plan.Missed)}
	}
	r.pointing.addr, r.pointing.plan, in.env = addr, plan, in.env.with(plan.Env...)
	for path, content := range plan.Files {
		in.views = append(in.views, landlock.View{Path: path, Content: content, Mode: 0o600})
	}
	if r.pointed() {
		r.tree.Seal.Why = cmp.Or(r.tree.Seal.Why, "--pointed was given")
		r.tree.Seal.Lacks = slices.Insert(r.tree.Seal.Lacks, 0, lacksCapture)
	}
	return plan.Args, nil
}

// hold listens on the host, and hangs up on whoever calls there.
func hold(addr netip.AddrPort) (net.Listener, error) {
	l, err := net.Listen("tcp", addr.String())
	if err != nil {
		return nil, err
	}
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			c.Close()
		}
	}()
	return l, nil
}

// allowUpstreams allows the endpoints that the user gave to guardrail.upstream,
// and a pointed agent's local model, which it could reach unrecorded anyway.
func (r *run) allowUpstreams() error {
	if r.pointing.plan == nil {
		return nil
	}
	given := map[string]bool{}
	for _, text := range r.cfg.Upstream {
		if u, err := url.Parse(text); err == nil {
			given[u.Host] = true
		}
	}
	for _, u := range r.pointing.plan.Bases() {
		if !given[u.Host] && !hostname.IsLoopback(strings.ToLower(u.Hostname())) {
			continue
		}
		port := "443"
		if u.Scheme == "http" {
			port = "80"
		}
		rule, err := policy.ParseRule(policy.Allow, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
		if err != nil {
			return fmt.Errorf("guardrail.upstream: %w", err)
		}
		r.cfg.Rules = append(r.cfg.Rules, rule)
	}
	return nil
}

func (r *run) endpoint() gateway.Endpoint {
	return gateway.Endpoint{Addr: r.pointing.addr, Route: func(p *flow.Process, req *http.Request) (gateway.Route, error) {
		route, err := r.pointing.plan.Route(p, req)
		if err != nil {
			r.later("a request to the gateway's own address went nowhere: " + err.Error())
		}
		return route, err
	}}
}

// admit adds to a run's first line what will not be recorded, and tells the user.
func (r *run) admit(start flow.Start) flow.Start {
	if !r.pointed() {
		return start
	}
	start.Unrecorded = "connections that ignore the proxy variables, and all lookups and UDP"
	if missed := r.pointing.plan.Missed; missed != nil {
		start.Recorded, start.Unrecorded = false, start.Unrecorded+"; model calls may be among them, since "+missed.Error()
	}
	tell := r.Notice
	if r.Rung != seal.Pointed && r.Warn != nil {
		tell = r.Warn
	}
	tell("this run is pointed, NOT sealed: " + start.Seal.Why)
	tell("not recorded or checked: " + start.Unrecorded)
	return start
}
