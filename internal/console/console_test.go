package console

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/rontye/rontye/flow"
)

func TestADaysPictureKeepsItsGaps(t *testing.T) {
	var g graph
	var findings ordered[string, flow.Finding]
	who := flow.Who{Agent: "droid", Chain: []string{"claude-code", "droid", "bash", "curl"}}
	g.add(flow.Connect{Host: "model.test", Allowed: true, Who: flow.Who{Exe: "node"}})
	g.add(flow.Model{Host: "model.test", Who: flow.Who{Exe: "node", Agent: "claude-code", Chain: []string{"claude-code"}}})
	for i := range 5000 {
		host := fmt.Sprint("h", i, ".test")
		who.Call = fmt.Sprint(i)
		g.add(flow.ToolCall{Agent: "droid", Call: who.Call, Name: "bash", Hosts: []string{host}})
		g.add(flow.Request{Host: host, Who: who})
	}
	*findings.at("1") = flow.Finding{Kind: flow.Undeclared, Host: "drop.test", Who: who}
	p := g.draw(&findings)

	if top := []node{{Sort: "agent", Label: "claude-code"}, {Sort: "agent", Depth: 1, Label: "droid"}}; !slices.Equal(p.Nodes[:2], top) || len(p.Nodes) > 40 {
		t.Errorf("nodes: %v", p.Nodes)
	}
	i := slices.IndexFunc(p.Links, func(l link) bool { return l.Kind == gap })
	if i < 0 || p.Hosts[p.Links[i].Host].Name != "drop.test" || p.Nodes[p.Links[i].Node].Label != "bash › curl" || p.Hosts[1].Kind != joined {
		t.Errorf("links %v to %v", p.Links, p.Hosts)
	}
}

func TestAPromptIsNeverAFlag(t *testing.T) {
	c := conversation{words: []string{"agent", "-p"}}
	for prompt, want := range map[string]string{"--help me": " --help me", "update": " update", "do it": "do it"} {
		if words, _ := c.arguments(prompt); !slices.Equal(words, []string{"agent", "-p", want}) {
			t.Errorf("%q", words)
		}
	}
	c.turns = []*turn{{Prompt: "first", Reply: strings.Repeat("\x00", maxOutput) + "answer"}}
	if words, _ := c.arguments("next"); !strings.Contains(words[2], "answer") || strings.Contains(words[2], "\x00") || len(words[2]) > maxHistory+100 {
		t.Errorf("a history of %d bytes", len(words[2]))
	}
}

func FuzzScreen(f *testing.F) {
	f.Add("\x1b[31mred\x1b[38;2;1;2;3m世\u202e\x1b]0;title\a\x1b[6n\x1b[?1049h")
	f.Add("x\x1b[2000000000b\x1b[2000000000I\x1b[1;9999r\x1b[999L\x1b[?69h\x1b[5;9999s\x1b[999@\x1b[999M")
	f.Fuzz(func(t *testing.T, output string) {
		term := newTerminal(&session{changed: make(chan struct{})})
		defer term.endReplies()
		_, _ = term.Write([]byte(output))
		s := term.screen(3)
		if len(s.Lines) != startRows {
			t.Fatalf("%d lines", len(s.Lines))
		}
		for _, span := range slices.Concat(s.Lines...) {
			if strings.ContainsFunc(span.Text, func(r rune) bool { return unicode.IsControl(r) || r == '\u202e' }) {
				t.Fatalf("%q", span.Text)
			}
		}
	})
}

// The second byte of ✳, with which Claude Code starts its title, is also the
// 8-bit string terminator.
func TestATitleStaysOffTheScreen(t *testing.T) {
	term := newTerminal(&session{changed: make(chan struct{})})
	defer term.endReplies()
	for _, b := range []byte("a\x1b]0;✳ title\a✳\x1b]2;✳ other\x1b\\b") {
		_, _ = term.Write([]byte{b})
	}
	if got := strings.TrimSpace(term.emulator.String()); got != "a✳b" {
		t.Errorf("got %q", got)
	}
}
