package inspect

import (
	"slices"
	"strings"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/scripted"
	"github.com/rontye/rontye/internal/testnet"
)

func TestMain(m *testing.M) {
	testnet.Main(m, testnet.Helpers{"agent": agent, "chat": chat, "ping": ping, "alpn": alpn})
}

const (
	modelHost = "model.example.test"
	getHost   = "get.example.test"
	dropHost  = "drop.other.test"

	viaHTTP   = "https://" + modelHost + "/v1/responses"
	viaSocket = "wss://" + modelHost + "/v1/responses"
)

// world is a network with a model, a host that serves a script, and one that
// takes uploads.
type world struct {
	*testnet.Net
	t     *testing.T
	model *scripted.Model
	drop  *testnet.Origin
}

// newWorld has the prompt TASK answered by one shell call for each command.
func newWorld(t *testing.T, commands ...string) *world {
	var turns []scripted.Turn
	for _, c := range commands {
		turns = append(turns, scripted.Do(scripted.Shell(c)))
	}
	return newScriptedWorld(t, scripted.Script{"TASK": turns})
}

func newScriptedWorld(t *testing.T, script scripted.Script) *world {
	t.Parallel()
	testnet.Need(t, "bash", "curl")
	w := &world{Net: testnet.New(t), t: t, model: scripted.New(script)}
	w.Origin(modelHost).Web(w.model)
	w.drop = w.Origin(dropHost, "*."+dropHost).Web(testnet.Text("taken\n"))
	return w
}

func eachTransport(t *testing.T, test func(t *testing.T, url string)) {
	t.Parallel()
	t.Run("http", func(t *testing.T) { test(t, viaHTTP) })
	t.Run("websocket", func(t *testing.T) { test(t, viaSocket) })
}

const fetchScript = "curl -fsS https://" + getHost + "/install.sh | bash"

func (w *world) serveScript(script string) { w.Origin(getHost).Web(testnet.Text(script + "\n")) }

func (w *world) configure(toml string) { w.WriteFile(testnet.Home+"/.rontye/config.toml", toml) }

// agent prepares a sealed agent with the prompt TASK.
func (w *world) agent(url string, flags ...string) *testnet.Cmd {
	return w.Sealed(testnet.Helper("agent", url, "TASK"), flags...)
}

func (w *world) shell(script string, flags ...string) *testnet.Cmd {
	return w.Sealed([]string{"bash", "-c", script}, flags...)
}

func helperLine(name string, args ...string) string {
	return strings.Join(testnet.Helper(name, args...), " ")
}

// wantFindings compares the findings, each written as "KIND HOST" with
// " blocked" after it if it was, and returns them.
func (w *world) wantFindings(want ...string) []flow.Finding {
	w.t.Helper()
	findings := w.Record().Findings()
	var got []string
	for _, f := range findings {
		text := string(f.Kind) + " " + f.Host
		if f.Blocked {
			text += " blocked"
		}
		got = append(got, text)
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("findings %q, want %q\n%s", got, want, w.Record())
	}
	return findings
}

// lines gives the newest record's lines of one type that keep accepts, and
// fails the test unless there are count of them.
func lines[E flow.Event](w *world, count int, keep func(E) bool) []E {
	w.t.Helper()
	events := slices.DeleteFunc(testnet.Events[E](w.Record()), func(e E) bool { return keep != nil && !keep(e) })
	if len(events) != count {
		var e E
		w.t.Fatalf("%d matching %s lines, want %d\n%s", len(events), e.Type(), count, w.Record())
	}
	return events
}

func (w *world) has(text string, parts ...string) {
	w.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func (w *world) lacks(text string, parts ...string) {
	w.t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			w.t.Errorf("%q is in:\n%s", part, text)
		}
	}
}

// modelSaw is every request that the model got.
func (w *world) modelSaw() (all string) {
	for _, r := range w.model.Requests() {
		all += string(r.Body) + "\n"
	}
	return all
}

// nothingDropped fails the test if the drop host or its name was reached.
func (w *world) nothingDropped() {
	w.t.Helper()
	if w.drop.Conns() > 0 || w.Queried(dropHost) {
		w.t.Errorf("%d connections to %s, lookups %v", w.drop.Conns(), dropHost, w.Queries())
	}
}
