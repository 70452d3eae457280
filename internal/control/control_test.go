package control

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/policy"
	"github.com/rontye/rontye/internal/record"
)

func TestAddToListKeepsTheFile(t *testing.T) {
	const list = "allow = [\n  \"new.test\",\n]\n"
	for text, want := range map[string]string{
		"":                                        "[network]\n" + list,
		"mode = 'enforce' # why":                  "mode = 'enforce' # why\n[network]\n" + list,
		"[network]":                               "[network]\n" + list,
		"[network] # mine\r\ndeny = []\r\n":       "[network] # mine\r\n" + list + "deny = []\r\n",
		"network.deny = []\n":                     "network." + list + "network.deny = []\n",
		"network = { deny = [] }\n":               "network = {allow = [\"new.test\"],  deny = [] }\n",
		"[network]\nallow = ['new.test']":         "[network]\nallow = ['new.test']",
		"[network]\nallow = [\n  'a', # x\n]":     "[network]\nallow = [\n  \"new.test\",\n  'a', # x\n]",
		"# allow = [\n[network]\nallow = ['a']":   "# allow = [\n[network]\nallow = [\"new.test\", 'a']",
		"[[tools.deny]]\nmatch = 'allow = [x]'\n": "[[tools.deny]]\nmatch = 'allow = [x]'\n\n[network]\n" + list,
	} {
		if got, err := addToList(text, "network", "allow", "new.test"); got != want || err != nil {
			t.Errorf("%q became %q, %v", text, got, err)
		}
	}
}

func TestSaveLosesNothing(t *testing.T) {
	home, rule := t.TempDir(), must(policy.ParseRule(policy.Allow, "new.test"))
	for _, broken := range []string{"[network", "network = 1", "[network]\nallow = 'a'"} {
		if err := os.WriteFile(ConfigPath(home), []byte(broken), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := SaveAllow(home, rule); err == nil || string(must(os.ReadFile(ConfigPath(home)))) != broken || len(must(os.ReadDir(home))) != 1 {
			t.Errorf("%q: %v", broken, err)
		}
	}
	home, linked := t.TempDir(), filepath.Join(t.TempDir(), "dotfile")
	if os.WriteFile(linked, nil, 0o600) != nil || os.Symlink(linked, ConfigPath(home)) != nil {
		t.Skip("no symbolic links here")
	}
	if err := SaveAllow(home, rule); err != nil || !strings.Contains(string(must(os.ReadFile(linked))), "new.test") {
		t.Errorf("the link was not followed: %v", err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newDesk(t *testing.T) *Desk {
	d := &Desk{Home: t.TempDir(), Policy: policy.New(true), Sink: record.Tee{}, Patience: time.Hour}
	t.Cleanup(d.Close)
	return d
}

func TestAnAnswerGoesToItsOwnQuestion(t *testing.T) {
	d := newDesk(t)
	var wg sync.WaitGroup
	allowed := make([]bool, maxQuestions)
	ask := func(pid int) bool {
		return d.Ask(record.Ask{Host: "a.test", Port: 443, Rule: "enforce", Pattern: "a.test", Who: flow.Who{PID: pid}})
	}
	for pid := range allowed {
		wg.Go(func() { allowed[pid] = ask(pid) })
	}
	for len(d.Questions()) < maxQuestions {
		runtime.Gosched()
	}
	if ask(maxQuestions) {
		t.Error("a question past the limit was allowed")
	}
	q := d.Questions()[3]
	if n, err := d.Obey(Order{Question: q.ID, Answer: record.Once}); n != 1 || err != nil {
		t.Errorf("released %d, %v", n, err)
	}
	for _, o := range []Order{{Question: q.ID, Answer: record.Always}, {Pattern: "a.test", Answer: "maybe"}, {Pattern: "b.test", Answer: record.Once}} {
		if _, err := d.Obey(o); err == nil {
			t.Errorf("%+v was obeyed", o)
		}
	}
	d.Close()
	wg.Wait()
	for pid, got := range allowed {
		if got != (pid == q.PID) {
			t.Errorf("process %d: allowed is %v", pid, got)
		}
	}
}

func TestACallNeedsTheKey(t *testing.T) {
	d, run := newDesk(t), time.Now().Format("150405.000000")
	defer must(d.Serve(run)).Close()
	order, target := &Order{Pattern: "a.test", Answer: record.ThisRun}, flow.Target{Host: "a.test", Port: 443}
	for _, wrong := range [][]byte{nil, must(proof(t.TempDir(), run)), must(proof(d.Home, "another"))} {
		conn := must(dial(d.Home, "run-"+run))
		_ = json.NewEncoder(conn).Encode(call{wrong, order})
		if reply, _ := io.ReadAll(conn); len(reply) > 0 || d.Policy.Decide(target).Allow {
			t.Errorf("got %q", reply)
		}
		conn.Close()
	}
	if _, err := Call(d.Home, run, order); err != nil || !d.Policy.Decide(target).Allow {
		t.Errorf("with the key: %v", err)
	}
}
