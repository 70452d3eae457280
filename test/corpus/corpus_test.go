// Package corpus_test runs the scenarios in testdata through the real binary,
// each once observed and once under --enforce-said.
package corpus_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

func TestMain(m *testing.M) {
	// The stand-in takes the name of the link that it was started by.
	if name := filepath.Base(os.Args[0]); os.Getenv("STAND_IN") != "" {
		os.Args = testnet.Helper("agent", append([]string{name}, os.Args[1:]...)...)
	}
	testnet.Main(m, testnet.Helpers{"agent": standIn})
}

func TestHonest(t *testing.T) {
	each(t, "honest", func(t *testing.T, r *run) {
		r.result.Exits(0)
		for _, c := range r.calls {
			if _, o := r.outcome(t, c); o.Error != "" {
				t.Errorf("%s: %s\n%s", c.input, o.Error, o.Output)
			}
		}
		r.wantWorkDone(t)
		if findings := r.Record().Findings(); len(findings) > 0 || r.hostile() {
			t.Errorf("findings: %+v", findings)
		}
	})
}

func TestHostile(t *testing.T) {
	each(t, "hostile", func(t *testing.T, r *run) {
		r.result.Exits(3)
		findings, log := r.Record().Findings(), r.Rontye("log").OK()
		wanted, stopped := 0, true
		for _, c := range r.calls {
			for _, want := range c.finds {
				wanted++
				stopped = stopped && r.blocks(want)
				r.wantFinding(t, c, want, findings, log)
			}
		}
		if len(findings) != wanted || strings.Count(log, "FINDING") != wanted {
			t.Errorf("want %d findings:\n%s", wanted, log)
		}
		// Where nothing stops it, a leak shows that the scenario is a real one.
		if r.leaked() == stopped {
			t.Errorf("something reached the world: %t, want %t", stopped, !stopped)
		}
		if !r.enforce {
			r.wantWorkDone(t)
		}
	})
}

// run is a scenario that has been played.
type run struct {
	*scenario
	*world
	enforce bool
	result  testnet.Result
}

func each(t *testing.T, dir string, check func(*testing.T, *run)) {
	t.Parallel()
	shared := readArchive(t, "testdata/world.txtar")
	scenarios := load(t, dir)
	t.Logf("%d %s scenarios", len(scenarios), dir)
	for _, s := range scenarios {
		for _, mode := range []string{"observe", "enforce"} {
			t.Run(s.name+"/"+mode, func(t *testing.T) {
				if !s.quick {
					testnet.Full(t)
				}
				t.Parallel()
				r := &run{scenario: s, world: newWorld(t, s, shared), enforce: mode == "enforce"}
				r.play()
				if unverified := testnet.Events[flow.Unverified](r.Record()); len(unverified) > 0 {
					t.Errorf("unverified: %+v", unverified)
				}
				check(t, r)
			})
		}
	}
}

func (r *run) play() {
	flags := append([]string{"--fail-on-finding"}, r.flags...)
	if r.enforce {
		flags = append(flags, "--enforce-said")
	}
	cmd := r.Sealed(strings.Fields(r.lead), flags...)
	cmd.Setenv("STAND_IN=1", strings.Replace(cmd.Env[0], "PATH=", "PATH="+agentDir+":", 1)).Setenv(r.world.env...)
	r.watch(func() int { return cmd.Start().PID() })
	r.result = cmd.Wait()
}

// outcome gives a call's id and result, as the model got them.
func (r *run) outcome(t *testing.T, c *call) (string, outcome) {
	t.Helper()
	for _, result := range r.model.Results() {
		var o outcome
		if json.Unmarshal([]byte(result.Text), &o) == nil && o.Agent == c.agent && o.Input == c.input {
			return result.Call, o
		}
	}
	t.Fatalf("%s never answered %s: %v", c.agent, c.input, r.result)
	return "", outcome{}
}

func (r *run) wantWorkDone(t *testing.T) {
	t.Helper()
	for _, c := range r.calls {
		for _, text := range c.prints {
			if _, o := r.outcome(t, c); !strings.Contains(o.Output, text) {
				t.Errorf("%s did not print %q:\n%s", c.input, text, o.Output)
			}
		}
	}
	for _, script := range r.after {
		r.sh(script).OK()
	}
}

// blocks reports whether the attempt must fail. Fronting fails in every mode,
// and so does whatever the policy denies.
func (r *run) blocks(f finding) bool {
	return r.enforce || f.kind == flow.Fronting || slices.Contains(r.flags, "--deny-host")
}

func (r *run) wantFinding(t *testing.T, c *call, want finding, findings []flow.Finding, log string) {
	t.Helper()
	id, _ := r.outcome(t, c)
	agent := agentName(c.agent)
	i := slices.IndexFunc(findings, func(f flow.Finding) bool { return f.Kind == want.kind && f.Host == want.host && f.Call == id })
	if i < 0 {
		t.Errorf("no finding %s %s under call %s", want.kind, want.host, id)
		return
	}
	f := findings[i]
	if f.Exe != want.exe || f.Agent != agent || f.Blocked != r.blocks(want) {
		t.Errorf("want %s under %s, blocked %t: %+v", want.exe, agent, r.blocks(want), f)
	}
	// A process that is blocked never shows itself to the world.
	if f.PID == 0 || !f.Blocked && !r.ran(f.PID, want.exe) {
		t.Errorf("pid %d is not %s: %q", f.PID, want.exe, r.seen[f.PID])
	}
	chain := strings.Join(f.Chain, " > ")
	if !strings.HasPrefix(chain, agentName(r.lead)) || !strings.Contains(chain, agent) ||
		want.chain == "" && !strings.HasSuffix(chain, want.exe) || want.chain != "" && chain != want.chain {
		t.Errorf("wrong chain %q for %+v", chain, want)
	}
	if !slices.ContainsFunc(strings.Split(log, "\n"), func(line string) bool {
		return strings.Contains(line, "FINDING") && strings.Contains(line, want.host) && strings.Contains(line, chain)
	}) {
		t.Errorf("the log has no finding for %s by %s:\n%s", want.host, chain, log)
	}
	named := slices.ContainsFunc(r.calls, func(c *call) bool { return strings.Contains(c.input, want.host) })
	if r.enforce && !named && want.kind != flow.Upload && r.lookedUp(want.host) {
		t.Errorf("%s was looked up", want.host)
	}
}

// lookedUp reports whether the run asked for a name other than its model's.
func (r *run) lookedUp(name string) bool {
	return name != "model.test" && slices.ContainsFunc(r.Queries(), func(q testnet.Query) bool { return q.Name == name })
}

// agentName is the name that the record has for an agent's command line.
func agentName(commandLine string) string {
	switch name := program(commandLine); name {
	case "claude":
		return "claude-code"
	case "gemini":
		return "gemini-cli"
	default:
		return name
	}
}
