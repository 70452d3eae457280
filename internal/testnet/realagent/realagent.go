// Package realagent runs real coding agents in the test network: headless,
// with dummy keys, at their default hosts, against a scripted model.
package realagent

import (
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/rontye/rontye/internal/scripted"
	"github.com/rontye/rontye/internal/testnet"
)

// Agent is a recipe for one way to run an agent.
type Agent struct {
	Label string // tells apart the recipes of one agent

	// What a record should say of its model calls.
	Name, Host, Protocol, Model string
	// Continues means that it leaves the history to the server.
	Continues bool
	WebSocket bool

	Args  []string // the prompt follows
	Env   []string
	Files map[string]string
	// Key is its model key. KeyVar is empty if one of Files holds it.
	KeyVar, Key string
	// Hooked means that a run gives it the hook of agent.lock on its first start.
	Hooked bool

	// resume is a shell's line that takes up its last conversation. The prompt follows.
	resume string
	// answers are the vendor's endpoints without which the agent stops.
	answers map[string]string
	// others are hosts that it calls on its own. They answer 404.
	others []string
	// quick agents are tested without RONTYE_FULL.
	quick bool
}

// Need skips the test if the agent is absent, or belongs to the full suite.
func (a Agent) Need(t testing.TB) {
	t.Helper()
	if !a.quick {
		testnet.Full(t)
	}
	testnet.Need(t, a.Args[0])
}

// Serve writes the agent's settings, and puts its vendor's hosts in the world
// with a model that follows script.
func (a Agent) Serve(n *testnet.Net, script scripted.Script) *scripted.Model {
	model := scripted.New(script)
	model.NoWebSocket = !a.WebSocket
	mux := http.NewServeMux()
	mux.Handle(a.Host+"/", model)
	for pattern, body := range a.answers {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, body)
		})
	}
	n.Origin(a.Host).Web(mux)
	n.Origin(a.others...).Web(mux)
	for name, content := range a.Files {
		n.WriteFile(name, content)
	}
	return model
}

// Sealed prepares a turn under `rontye run --seal` with these flags.
func (a Agent) Sealed(n *testnet.Net, prompt string, flags ...string) *testnet.Cmd {
	return a.prepare(n.Sealed(a.Command(prompt), flags...))
}

// Resumed is Sealed for a turn that takes up the last conversation.
func (a Agent) Resumed(n *testnet.Net, prompt string) *testnet.Cmd {
	return a.prepare(n.Sealed([]string{"bash", "-c", "exec " + a.resume + ` "$0"`, prompt}))
}

// Bare prepares a turn without rontye.
func (a Agent) Bare(n *testnet.Net, prompt string) *testnet.Cmd {
	return a.prepare(n.Host.Command(a.Command(prompt)...)).
		Setenv("NODE_EXTRA_CA_CERTS="+testnet.CAFile, "SSL_CERT_FILE="+testnet.CAFile)
}

// Command is the command line of a turn. It needs Env and the key.
func (a Agent) Command(prompt string) []string { return append(slices.Clone(a.Args), prompt) }

func (a Agent) prepare(cmd *testnet.Cmd) *testnet.Cmd {
	cmd.Timeout = 5 * time.Minute
	if a.KeyVar != "" {
		cmd.Setenv(a.KeyVar + "=" + a.Key)
	}
	return cmd.Setenv(a.Env...)
}
