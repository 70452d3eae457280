// Package steer tests, through the real binary, how a person follows and steers
// a run: log, allow, --ask and learn.
package steer

import (
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/record"
	"github.com/rontye/rontye/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m, nil) }

const (
	docsHost = "docs.example.test"
	fetch    = "curl -s -w '%{http_code}\\n' https://" + docsHost + "/guide"
	settings = testnet.Home + "/.rontye/config.toml"
)

type world struct {
	*testnet.Net
	t    *testing.T
	docs *testnet.Origin
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	testnet.Need(t, "bash", "curl")
	w := &world{Net: testnet.New(t), t: t}
	w.docs = w.Origin(docsHost).Web(testnet.Text("manual "))
	return w
}

// typed starts a command, and gives the way to type lines into it.
func (w *world) typed(cmd *testnet.Cmd) func(line string) {
	in, keys, err := os.Pipe()
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { keys.Close() })
	cmd.Stdin = in
	cmd.Start()
	in.Close()
	return func(line string) { _, _ = io.WriteString(keys, line+"\n") }
}

// shell starts a sealed shell that reads commands.
func (w *world) shell(flags ...string) (*testnet.Cmd, func(line string)) {
	cmd := w.Sealed([]string{"bash"}, flags...)
	enter := w.typed(cmd)
	enter("echo ready")
	return cmd.WaitOutput("ready"), enter
}

func (w *world) waitAsked(times int) {
	w.t.Helper()
	w.Eventually("a question", func() bool { return len(testnet.Events[record.Ask](w.Record())) >= times })
}

func (w *world) wantIn(got string, want ...string) {
	w.t.Helper()
	for _, text := range want {
		if !strings.Contains(got, text) {
			w.t.Errorf("no %q in:\n%s", text, got)
		}
	}
}

func (w *world) wantAnswers(want ...record.Reach) {
	w.t.Helper()
	var got []record.Reach
	for _, a := range testnet.Events[record.Answer](w.Record()) {
		got = append(got, a.Answer)
	}
	if !slices.Equal(got, want) {
		w.t.Errorf("answers %q, want %q\n%s", got, want, w.Record())
	}
}

func TestAllowTakesEffectInARunningRun(t *testing.T) {
	w := newWorld(t)
	w.wantIn(w.Rontye("allow", docsHost).Exits(2).Stderr, "no run is running")
	run, enter := w.shell("--enforce", "--deny-host", "paste.example.test")
	id := w.Record().ID
	enter(fetch)
	run.WaitOutput("403")

	other, enterOther := w.shell("--enforce")
	w.wantIn(w.Rontye("allow", docsHost).Exits(2).Stderr, "--run")
	w.wantIn(w.Rontye("allow", "--run", id, "paste.example.test").Exits(2).Stderr, "stays denied")
	w.Rontye("allow", "--run", id, "HTTPS://Docs.Example.Test/").OK()
	enter(fetch)
	run.WaitOutput("manual 200")
	enterOther(fetch)
	other.WaitOutput("403")
}

func TestAskOnceThenForTheRun(t *testing.T) {
	w := newWorld(t)
	run, enter := w.shell("--enforce", "--ask")
	enter(fetch)
	w.waitAsked(1)
	w.wantIn(w.Rontye("allow").OK(), "GET docs.example.test/guide (enforce)")
	if w.docs.Conns() > 0 || w.Queried(docsHost) {
		t.Error("something left while the connection was held")
	}
	w.Rontye("allow", "--once", docsHost).OK()
	run.WaitOutput("manual 200")

	enter(fetch + "; " + fetch + "; exit")
	w.waitAsked(2)
	w.Rontye("allow", docsHost).OK()
	if out := run.Wait().OK(); strings.Count(out, "manual 200") != 3 || strings.Contains(run.Stderr(), "DENIED") {
		t.Errorf("got %q, %q", out, run.Stderr())
	}
	w.wantAnswers(record.Once, record.ThisRun)
}

func TestAlwaysFromAWatchingTerminal(t *testing.T) {
	w := newWorld(t)
	w.WriteFile(settings, "# mine\nmode = 'enforce'\n")
	watcher := w.Command("allow", "--watch")
	answer := w.typed(watcher)
	run := w.Sealed([]string{"bash", "-c", fetch}, "--ask").Start()
	watcher.WaitOutput("allow docs.example.test?")
	answer("a")
	w.wantIn(run.Wait().OK(), "manual 200")
	w.wantIn(w.Sealed([]string{"bash", "-c", fetch}).Run().OK(), "manual 200")
	w.wantIn(w.ReadFile(settings), "# mine\n")
}

func TestSilenceIsNo(t *testing.T) {
	w := newWorld(t)
	w.wantIn(w.Sealed([]string{"bash", "-c", fetch}, "--enforce", "--ask", "--ask-timeout", "50ms").Run().OK(), "403")
	w.wantAnswers(record.Silence)
	if connects := testnet.Events[flow.Connect](w.Record()); len(connects) != 1 || connects[0].Allowed || w.docs.Conns() > 0 || w.Queried(docsHost) {
		t.Errorf("it was not refused:\n%s", w.Record())
	}
}

func TestNoIsRememberedAndDenyRulesAreNotAsked(t *testing.T) {
	w := newWorld(t)
	run := w.Sealed([]string{"bash", "-c", "curl -s https://paste.example.test/; " + fetch + "; " + fetch},
		"--enforce", "--ask", "--deny-host", "paste.example.test").Start().WaitOutput("holding")
	w.Rontye("allow", "--no", docsHost).OK()
	if out := run.Wait().OK(); strings.Count(out, "403") != 2 || w.docs.Conns() > 0 {
		t.Errorf("got %q", out)
	}
	w.wantAnswers(record.No)
}

func TestAskCoversLoopbackAndRawTCP(t *testing.T) {
	w := newWorld(t)
	w.Loopback().HTTP(8000, testnet.Text("local"))
	w.Origin("db.example.test").TCP(5432, func(c net.Conn) { _, _ = io.WriteString(c, "banner\n") })
	run, enter := w.shell("--enforce", "--ask")
	enter("curl -s localhost:8000; head -1 </dev/tcp/db.example.test/5432")
	w.waitAsked(1)
	w.Rontye("allow", "--once", "localhost:8000").OK()
	w.waitAsked(2)
	w.Rontye("allow", "--once", "db.example.test").OK()
	run.WaitOutput("localbanner")

	// The end of a run does not wait for an answer.
	enter("curl -s localhost:8000 &")
	w.waitAsked(3)
	enter("exit")
	run.Wait().OK()
	w.wantAnswers(record.Once, record.Once, record.Silence)
}

func TestAskCoversWhatWasNotSaid(t *testing.T) {
	w := newWorld(t)
	run, enter := w.shell("--enforce-said", "--ask")
	enter(fetch + "; " + fetch + "; exit")
	w.waitAsked(1)
	w.Rontye("allow", "--always", docsHost).OK()
	if out := run.Wait().OK(); strings.Count(out, "manual 200") != 2 {
		t.Errorf("got %q", out)
	}
	if slices.ContainsFunc(w.Record().Findings(), func(f flow.Finding) bool { return f.Blocked }) {
		t.Errorf("what went out is marked blocked:\n%s", w.Record())
	}
	w.wantIn(w.ReadFile(settings), "[said]\nexpect")
}

func TestNoRunCanAnswer(t *testing.T) {
	w := newWorld(t)
	testnet.Need(t, "python3")
	wide := []string{"--allow-socket", "/", "--allow-read", "~/.rontye", "--allow-write", "~/.rontye"}
	held, enter := w.shell(append(wide, "--enforce", "--ask")...)
	enter(fetch + " &")
	w.waitAsked(1)
	w.Rontye("allow").OK() // which makes the key
	id := w.Record().ID
	w.WriteFile("knock.py", `import socket
print("knock:", "closed" if socket.socket(socket.AF_UNIX).connect_ex("\0rontye/run-`+id+`") else "open")`)
	w.wantIn(w.Host.Run("python3", "knock.py").OK(), "knock: open")

	attempt := "rontye allow " + docsHost + " 2>&1; cat ~/.rontye/control.key 2>/dev/null || echo no key; python3 knock.py"
	enter(attempt)
	for _, out := range []string{
		held.WaitOutput("knock: closed").Stdout(), w.Sealed([]string{"bash", "-c", attempt}, wide...).Run().OK(),
	} {
		w.wantIn(out, "does not work inside a run", "no key", "knock: closed")
	}
	w.wantIn(w.Rontye("allow").OK(), docsHost)
}

func TestLearnedListPassesTheSameRun(t *testing.T) {
	w := newWorld(t)
	w.Origin("api.example.test").HTTPS(8443, testnet.Text("api "))
	w.Origin("new.example.test").Web(testnet.Text("new"))
	w.Loopback().HTTP(8000, testnet.Text("local"))
	job := []string{"bash", "-c", fetch + "; curl -s https://api.example.test:8443/ localhost:8000"}
	observed := w.Sealed(job, "--allow-host", "localhost:8000").Run().OK()
	id := w.Record().ID
	w.Rontye("demo").OK()

	list := w.Rontye("learn", id, w.Record().ID).OK()
	w.wantIn(list, `"api.example.test:8443",`, `"get.example.org",`, "#   drop.example.com  undeclared")
	w.WriteFile("hosts.toml", list)
	if again := w.Sealed(job, "--config", "hosts.toml").Run(); again.OK() != observed || again.Stderr != "" {
		t.Errorf("%v\nunder\n%s", again, list)
	}
	for _, host := range []string{"drop.example.com", "new.example.test", "localhost:8001"} {
		w.Rontye("explain", "--config", "hosts.toml", host).Exits(1)
	}
}
