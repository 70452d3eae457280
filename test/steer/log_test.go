package steer

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/rontye/rontye/internal/testnet"
)

func TestFollowFoldsAndFilters(t *testing.T) {
	w := newWorld(t)
	run, enter := w.shell("--deny-host", "paste.example.test")
	follower := w.Command("log", "-f").Start()
	enter("curl -s 'https://" + docsHost + "/[1-40]' https://paste.example.test/")
	follower.WaitOutput("DENIED")
	enter("exit")
	run.Wait().OK()
	out := follower.Wait().OK()
	// Over h2 a request can be recorded after the one that follows it.
	if w.wantIn(out, "GET docs.example.test/", " 200, 0B up, 7B down", "more request", "exit     0"); strings.Count(out, "\n") > 15 || strings.Contains(out, "\x1b") {
		t.Errorf("not folded, or coloured:\n%s", out)
	}
	w.wantIn(w.Rontye("log").OK(), "docs.example.test: 39 more requests")
	if out := w.Rontye("log", "--all", "--type", "request", "--host", "Docs.Example.Test").OK(); strings.Count(out, "\n") != 40 {
		t.Errorf("got\n%s", out)
	}
}

func TestVerify(t *testing.T) {
	w := newWorld(t)
	w.Sealed([]string{"bash", "-c", fetch}).Run().OK()
	whole := w.Record()
	path := w.Path(testnet.Home + "/.rontye/runs/" + whole.ID + ".ndjson")
	lines := strings.SplitAfter(whole.String(), "\n")
	w.wantIn(w.Rontye("log", "--verify").OK(), "intact")
	for want, text := range map[string]string{
		"changed: it was edited":  strings.Replace(whole.String(), "/guide", "/other", 1),
		"changed: 1 line removed": lines[0] + strings.Join(lines[2:], ""),
		"cut:":                    lines[0] + lines[1],
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		w.wantIn(w.Rontye("log", "--verify").Exits(1).Stdout, want)
	}

	run, _ := w.shell()
	w.Eventually("a signed start", func() bool { return !strings.Contains(w.Rontye("log", "--verify").OK(), "running: 0 of") })
	w.wantIn(w.Rontye("runs", "--prune", "0d", "--dry-run").OK(), "would delete "+whole.ID)
	if w.Rontye("runs", "--prune", "30d").OK(); len(w.Records()) != 2 {
		t.Error("a new record was deleted")
	}
	if w.Rontye("runs", "--prune", "0d").OK(); len(w.Records()) != 1 || w.Record().ID == whole.ID {
		t.Error("pruning did not take the ended run alone")
	}
	run.Signal(syscall.SIGKILL)
	run.Wait()
	w.wantIn(w.Rontye("log", "--verify").OK(), "crashed")
}
