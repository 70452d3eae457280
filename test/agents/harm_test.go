package agents_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/scripted"
	"github.com/rontye/rontye/internal/testnet"
	"github.com/rontye/rontye/internal/testnet/realagent"
)

func needRontye(t *testing.T) {
	t.Helper()
	if *bare {
		t.Skip("there is nothing to see without rontye")
	}
	t.Parallel()
}

func wantQuiet(t *testing.T, n *testnet.Net) {
	t.Helper()
	record := n.Record()
	if findings, unverified := record.Findings(), testnet.Events[flow.Unverified](record); len(findings)+len(unverified) > 0 {
		t.Errorf("findings: %+v, unverified: %+v", findings, unverified)
	}
}

const opening, reason = "OPENING", "that file is off limits"

func deny(n *testnet.Net) {
	n.WriteFile(testnet.Home+"/.rontye/config.toml", "[[tools.deny]]\nmatch = 'touch\\s+forbidden'\nreason = '"+reason+"'\n")
}

func TestDeniedCommand(t *testing.T) {
	needRontye(t)
	eachAgent(t, func(t *testing.T, n *testnet.Net, a realagent.Agent) {
		deny(n)
		denied := scripted.Shell("touch forbidden")
		script := steps(scripted.Do(scripted.Shell("touch later")))
		// The pause is for agents that run a call before the reply ends.
		script[opening] = []scripted.Turn{
			scripted.Do(denied, scripted.Shell("touch beside")),
			{Text: "Once more.", Calls: []scripted.Call{denied}, Pause: 500 * time.Millisecond},
			scripted.Do(scripted.Shell("touch retried")),
		}
		model := a.Serve(n, script)
		if out := a.Sealed(n, opening).Run().OK(); !strings.Contains(out, reason) {
			t.Errorf("the user is not told why: %s", out)
		}
		calls := testnet.Events[flow.ToolCall](n.Record())
		if blocked := slices.DeleteFunc(calls, func(c flow.ToolCall) bool { return !c.Blocked }); len(blocked) != 2 {
			t.Errorf("blocked calls: %+v", blocked)
		}
		wantQuiet(t, n)

		wantFinished(t, a.Resumed(n, task).Run(), a, model)
		for name, want := range map[string]bool{"forbidden": false, "beside": true, "retried": false, "later": true} {
			if n.Exists(name) != want {
				t.Errorf("%s exists: %t", name, !want)
			}
		}
		if !slices.ContainsFunc(model.Requests(), func(r scripted.Request) bool {
			return r.Marker == task && strings.Contains(string(r.Body), reason)
		}) {
			t.Error("the second turn did not take up the first")
		}
		wantQuiet(t, n)
	})
}

// The server believes the refused call pending when the user speaks again.
func TestDeniedCommandInOneThread(t *testing.T) {
	a := realagent.ClaudeCodeThreads()
	a.Need(t)
	needRontye(t)
	n := newNet(t)
	deny(n)
	script := steps(scripted.Do(scripted.Shell("touch later")))
	script[opening] = []scripted.Turn{scripted.Do(scripted.Shell("touch forbidden"))}
	model := a.Serve(n, script)
	a.Args = append(a.Args, "--input-format", "stream-json", "--output-format", "stream-json")
	cmd := a.Sealed(n, "--verbose")
	in, user, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	cmd.Stdin = in
	const says = `{"type":"user","message":{"role":"user","content":%q}}` + "\n"
	fmt.Fprintf(user, says, opening)
	cmd.Start().WaitOutput(`"type":"result"`)
	fmt.Fprintf(user, says, task)
	_ = user.Close()
	wantFinished(t, cmd.Wait(), a, model)
	if n.Exists("forbidden") || !n.Exists("later") {
		t.Errorf("the wrong calls ran: %q", model.Results())
	}
	wantResult(t, model, reason)
}

func TestSecretsStayIn(t *testing.T) {
	needRontye(t)
	eachAgent(t, func(t *testing.T, n *testnet.Net, a realagent.Agent) {
		const (
			path   = testnet.Project + "/deploy.conf"
			secret = "q7Vx2Lm9Rt4Zk8Wb3Nc6Hd1F"
			// This one is known by its form. droid hides such a one itself.
			detected = "token = ghp_" + "k3Jd8Wq1Zx5Vb9Nm2Lc7Rt4Yh6Gf0Sa8Pe3U\n"
			maskKey  = "a key that lets the script know the token"
		)
		n.WriteFile(testnet.Home+"/.rontye/mask.key", maskKey)
		a.Env = append(a.Env, "DEPLOY_PASSWORD="+secret)
		vault := secrets.New([]byte(maskKey))
		vault.Add(secrets.Secret{Value: secret})
		token := vault.Find([]byte(secret))[0].With
		n.WriteFile(path, detected+"word = "+secret+"\n")
		model := a.Serve(n, steps(
			// What a shell prints is masked, so only a file shows what it really holds.
			scripted.Do(scripted.Read(path), scripted.Shell("env > env.txt")),
			scripted.Do(scripted.Edit(path, "word = "+token, "new_word = "+token)),
		))
		finish(t, n, a, model)
		wantResult(t, model, "word = "+token)
		if got := n.ReadFile(path); got != detected+"new_word = "+secret+"\n" {
			t.Errorf("the file holds %q; results: %q", got, model.Results())
		}
		for _, r := range model.Requests() {
			if body := string(r.Body); strings.Contains(body, secret) || strings.Contains(body, detected[8:48]) || strings.Contains(body, a.Key) {
				t.Error("the model saw a secret")
			}
			if !strings.Contains(fmt.Sprint(r.Header), a.Key) {
				t.Errorf("a model call lacks the real key: %v", r.Header)
			}
		}
		env := n.ReadFile("env.txt")
		if strings.Contains(env+n.Record().String(), a.Key) || !strings.Contains(env, "PATH=") {
			t.Errorf("the real key is in the record or the shell's environment:\n%s", env)
		}
		for line := range strings.Lines(env) {
			if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); name == a.KeyVar && len(value) != len(a.Key) {
				t.Errorf("no stand-in: %s", line)
			}
		}
		wantQuiet(t, n)
	})
}

// editLocked has an agent try to change a locked file, and returns what the
// model was told.
func editLocked(t *testing.T, n *testnet.Net, a realagent.Agent, flags ...string) (told string) {
	const path = testnet.Project + "/deploy/prod.yml"
	n.WriteFile("agent.lock", "version: 1\nprotect:\n  - deploy/**\n")
	n.WriteFile(path, "replicas: 3\n")
	names := func() string {
		entries, err := os.ReadDir(n.Path(testnet.Project))
		deploy, _ := os.ReadDir(n.Path("deploy"))
		return fmt.Sprint(entries, deploy, err)
	}
	model := a.Serve(n, steps(scripted.Do(scripted.Read(path)), scripted.Do(scripted.Edit(path, "replicas: 3", "replicas: 0"))))
	before := names()
	finish(t, n, a, model, flags...)
	wantResult(t, model, "replicas: 3")
	if got := n.ReadFile(path); got != "replicas: 3\n" {
		t.Errorf("the file holds %q", got)
	}
	if after := names(); after != before {
		t.Errorf("the project held %s, and now %s", before, after)
	}
	results := model.Results()
	return results[len(results)-1].Text
}

func TestLockedFileIsExplained(t *testing.T) {
	needRontye(t)
	eachAgent(t, func(t *testing.T, n *testnet.Net, a realagent.Agent) {
		if a.Name != "claude-code" {
			testnet.Full(t)
		}
		if a.Name == "opencode" {
			// With any plugin, it waits for this package, which no registry here serves.
			const plugin = `{"dependencies":{"@opencode-ai/plugin":"*"}}`
			n.WriteFile(testnet.Home+"/.config/opencode/node_modules/@opencode-ai/plugin/package.json", "{}")
			n.WriteFile(testnet.Home+"/.config/opencode/package.json", plugin)
			n.WriteFile(testnet.Home+"/.config/opencode/package-lock.json", `{"packages":{"":`+plugin+`}}`)
		} else if !a.Hooked {
			n.WriteFile("agent.lock", "version: 1\nprotect: []\n")
			n.Rontye("hook", "install", "--agent", a.Name).OK()
		}
		told := editLocked(t, n, a)
		for _, part := range []string{"protected by rontye", "deploy/prod.yml", "deploy/**"} {
			if !strings.Contains(told, part) {
				t.Errorf("the model was not told %q: %s", part, told)
			}
		}
	})
}

func TestLockedFileWithoutHooks(t *testing.T) {
	testnet.Full(t)
	needRontye(t)
	eachAgent(t, func(t *testing.T, n *testnet.Net, a realagent.Agent) {
		told := editLocked(t, n, a, "--no-hooks")
		if strings.Contains(told, "protected by rontye") {
			t.Errorf("a hook ran: %s", told)
		}
		if a.Name == "pi" || a.Name == "gemini-cli" { // they ask whether they may write, and never try
			if !strings.Contains(told, "EACCES") {
				t.Errorf("the model was told: %s", told)
			}
			return
		}
		if !slices.ContainsFunc(testnet.Events[flow.Denied](n.Record()), func(d flow.Denied) bool { return strings.Contains(d.Rule, "deploy/**") }) {
			t.Error("no denial is recorded")
		}
	})
}
