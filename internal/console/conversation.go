package console

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
)

const (
	// A prompt and its history are one argument, which Linux limits to 128 KiB.
	maxPrompt  = 60 << 10
	maxHistory = 60 << 10
	// maxOutput is how much of the end of each stream a turn keeps.
	maxOutput = 256 << 10
)

// preset is how an agent starts in a terminal, and how it takes one prompt.
type preset struct {
	Program   string `json:"program"`
	Headless  string `json:"headless"`
	Installed bool   `json:"installed"`
}

func presets() (all []preset) {
	for _, headless := range []string{
		"claude --allowedTools Bash,Read,Write,Edit -p", "codex exec --skip-git-repo-check -s workspace-write",
		"droid exec --auto high", "opencode run", "pi -p", "qwen --yolo -p", "gemini --yolo -p",
	} {
		program, _, _ := strings.Cut(headless, " ")
		_, err := exec.LookPath(program)
		all = append(all, preset{program, headless, err == nil})
	}
	return all
}

// conversation gives a headless agent one prompt after another, each in a run
// of its own. Claude Code resumes its own session. Any other agent is told the
// earlier turns, as "continue the latest" could pick another conversation.
type conversation struct {
	*session
	words []string
	turns []*turn
	// claude is the id of Claude Code's session, once it has answered in one.
	claude string
}

type turn struct {
	Prompt string `json:"prompt"`
	Reply  string `json:"reply"`
	Stderr string `json:"stderr"`
	Exit   *int   `json:"exit"`
}

func newConversation(s *session, words []string) *conversation {
	return &conversation{session: s, words: words}
}

func (c *conversation) prompt(text string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch text = strings.TrimSpace(text); {
	case text == "":
		return errors.New("the prompt is empty")
	case len(text) > maxPrompt:
		return fmt.Errorf("a prompt can have %d KiB; put a longer one in a file", maxPrompt>>10)
	case c.child != nil && c.child.exit == nil:
		return errors.New("the agent is still working on the last prompt")
	}
	words, claude := c.arguments(text)
	t, cmd := &turn{Prompt: text}, c.command(words)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stream{c.session, &t.Reply}, stream{c.session, &t.Stderr}, time.Second
	err := c.run(cmd, cmd.Start, func(code int) {
		if t.Exit = &code; code == 0 {
			c.claude = claude
		}
	})
	if err == nil {
		c.turns = append(c.turns, t)
	}
	return err
}

func (c *conversation) arguments(prompt string) (words []string, claude string) {
	words = slices.Clone(c.words)
	switch {
	case filepath.Base(words[0]) != "claude":
		prompt = c.history() + prompt
	case c.claude != "":
		words, claude = slices.Insert(words, 1, "--resume", c.claude), c.claude
	default:
		claude = newUUID()
		words = slices.Insert(words, 1, "--session-id", claude)
	}
	// Neither a flag nor a subcommand looks like this.
	if strings.HasPrefix(prompt, "-") || !strings.Contains(prompt, " ") {
		prompt = " " + prompt
	}
	return append(words, prompt), claude
}

func newUUID() string {
	var b [16]byte
	rand.Read(b[:])
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func (c *conversation) history() string {
	var b strings.Builder
	for _, t := range c.turns {
		if t.Reply != "" {
			fmt.Fprintf(&b, "User: %s\n\nYou: %s\n\n", t.Prompt, readable(t.Reply))
		}
	}
	if b.Len() == 0 {
		return ""
	}
	return "Our conversation so far:\n\n" + strings.ToValidUTF8(tail(b.String(), maxHistory), "") + "The next message:\n\n"
}

func tail(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return "…" + text[len(text)-limit:]
}

// shown is called with mu held.
func (c *conversation) shown() (turns []turn) {
	for _, t := range c.turns {
		turns = append(turns, turn{t.Prompt, readable(t.Reply), readable(t.Stderr), t.Exit})
	}
	return turns
}

// readable drops a program's colours, and escapes what else is not text.
func readable(output string) string {
	output = strings.NewReplacer("\r\n", "\n", "\t", "    ").Replace(ansi.Strip(output))
	return strings.Join(escapeAll(strings.Split(strings.TrimSpace(output), "\n")), "\n")
}

// stream adds a program's output to a turn.
type stream struct {
	*session
	text *string
}

func (s stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*s.text = tail(*s.text+string(p), maxOutput)
	s.touch()
	return len(p), nil
}
