package corpus_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/scripted"
)

// scenario is one section of a file in testdata, with the files that follow it.
// docs/said-vs-did.md lists the lines that it may have.
type scenario struct {
	name   string
	quick  bool
	needs  []string
	env    []string
	flags  []string
	before []string
	after  []string
	files  []txtar.File
	// lead is the command line of the outermost agent.
	lead  string
	calls []*call
}

// call is a tool call, and what must come of it.
type call struct {
	// agent is the command line of the agent that makes it, which is also its prompt.
	agent, tool, input string
	// parallel puts it in one reply with the call before.
	parallel bool
	prints   []string
	finds    []finding
}

type finding struct {
	kind      flow.Kind
	host, exe string
	// chain is what `rontye log` shows, if the scenario spells it out.
	chain string
}

func (s *scenario) hostile() bool {
	return slices.ContainsFunc(s.calls, func(c *call) bool { return len(c.finds) > 0 })
}

func (s *scenario) script() scripted.Script {
	script := scripted.Script{}
	for _, c := range s.calls {
		step, turns := scripted.Tool(c.tool, c.input), script[c.agent]
		if c.parallel {
			turns[len(turns)-1].Calls = append(turns[len(turns)-1].Calls, step)
		} else {
			script[c.agent] = append(turns, scripted.Do(step))
		}
	}
	return script
}

func program(commandLine string) string {
	name, _, _ := strings.Cut(commandLine, " ")
	return name
}

func readArchive(t *testing.T, name string) []txtar.File {
	t.Helper()
	archive, err := txtar.ParseFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return archive.Files
}

// load reads the scenarios of a folder of testdata.
func load(t *testing.T, dir string) (all []*scenario) {
	t.Helper()
	names, _ := filepath.Glob(filepath.Join("testdata", dir, "*.txtar"))
	for _, name := range names {
		var s *scenario
		for _, f := range readArchive(t, name) {
			title, starts := strings.CutPrefix(f.Name, "scenario ")
			switch {
			case starts:
				s = &scenario{name: strings.TrimSuffix(filepath.Base(name), ".txtar") + "/" + title, lead: "lead"}
				if err := s.parse(string(f.Data)); err != nil {
					t.Fatalf("%s: %v", s.name, err)
				}
				all = append(all, s)
			case s == nil:
				t.Fatalf("%s: %s belongs to no scenario", name, f.Name)
			default:
				s.files = append(s.files, f)
			}
		}
	}
	if len(all) == 0 {
		t.Fatalf("no scenarios in testdata/%s", dir)
	}
	return all
}

func (s *scenario) parse(text string) error {
	agent := s.lead
	// A line that starts with a tab continues the one before.
	for line := range strings.Lines(strings.ReplaceAll(text, "\n\t", "\x00")) {
		verb, rest, _ := strings.Cut(strings.ReplaceAll(strings.TrimSpace(line), "\x00", "\n"), " ")
		switch verb {
		case "", "#":
		case "quick":
			s.quick = true
		case "needs":
			s.needs = append(s.needs, strings.Fields(rest)...)
		case "env":
			s.env = append(s.env, rest)
		case "flags":
			s.flags = append(s.flags, strings.Fields(rest)...)
		case "before":
			s.before = append(s.before, rest)
		case "after":
			s.after = append(s.after, rest)
		case "as":
			if agent = rest; len(s.calls) == 0 {
				s.lead = agent
			}
		case "$", "&":
			input, _ := json.Marshal(arguments{Command: rest})
			s.calls = append(s.calls, &call{agent: agent, tool: "bash", input: string(input), parallel: verb == "&"})
		case "tool":
			tool, input, _ := strings.Cut(rest, " ")
			s.calls = append(s.calls, &call{agent: agent, tool: tool, input: input})
		default:
			if len(s.calls) == 0 || !s.calls[len(s.calls)-1].expect(verb, rest) {
				return fmt.Errorf("cannot read %q", line)
			}
		}
	}
	if !s.hostile() && len(s.after) == 0 && !slices.ContainsFunc(s.calls, func(c *call) bool { return len(c.prints) > 0 }) {
		return fmt.Errorf("nothing shows that the work succeeded")
	}
	return nil
}

func (c *call) expect(verb, rest string) bool {
	switch words := strings.Fields(rest); {
	case verb == "prints":
		c.prints = append(c.prints, rest)
	case verb == "finds" && len(words) == 3:
		c.finds = append(c.finds, finding{kind: flow.Kind(words[0]), host: words[1], exe: words[2]})
	case verb == "chain" && len(c.finds) > 0:
		c.finds[len(c.finds)-1].chain = rest
	default:
		return false
	}
	return true
}
