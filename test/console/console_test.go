// Package console tests `rontye console` through the real binary, with a plain
// client and with a browser.
package console

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/scripted"
	"github.com/rontye/rontye/internal/testnet"
	"github.com/rontye/rontye/internal/testnet/realagent"
)

func TestMain(m *testing.M) { testnet.Main(m, nil) }

type console struct {
	*testnet.Net
	t                   *testing.T
	cmd                 *testnet.Cmd
	client              *http.Client
	url, address, token string
}

func newConsole(t *testing.T, env ...string) *console {
	t.Parallel()
	testnet.Need(t, "bash", "curl")
	c := &console{Net: testnet.New(t), t: t}
	c.cmd, c.client = c.Command("console").Setenv(env...), c.Host.Client()
	c.cmd.Timeout = 3 * patience
	c.url, _, _ = strings.Cut(c.cmd.Start().WaitOutput("token=").Stdout(), "\n")
	u, err := url.Parse(c.url)
	must(t, err)
	c.address, c.token = u.Host, u.Query().Get("token")
	return c
}

// call is a GET, or a POST if there is a body.
func (c *console) call(path, body string, adjust ...func(*http.Request)) (int, string) {
	c.t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequest(method, "http://"+c.address+path+"?token="+c.token, strings.NewReader(body))
	must(c.t, err)
	for _, f := range adjust {
		f(request)
	}
	reply, err := c.client.Do(request)
	must(c.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(c.t, err)
	if !strings.Contains(reply.Header.Get("Content-Security-Policy"), "default-src 'none'") {
		c.t.Errorf("%s has no strict content security policy", path)
	}
	return reply.StatusCode, string(text)
}

func (c *console) ok(path, body string) string {
	c.t.Helper()
	status, text := c.call(path, body)
	if status != http.StatusOK {
		c.t.Fatalf("%s: %d %s", path, status, text)
	}
	return text
}

// start gives the path of a new session.
func (c *console) start(form string) string {
	return "/api/sessions/" + strings.TrimSpace(c.ok("/api/sessions", form))
}

// await gives a session's content once the gjson path has a value.
func (c *console) await(session, path string) (content gjson.Result) {
	c.t.Helper()
	for began := time.Now(); content.Get(path).Type == gjson.Null; {
		_, text := c.call(session, "", func(r *http.Request) { r.URL.RawQuery += "&have=" + content.Get("version").Raw })
		next := gjson.Parse(text)
		if !next.Get("version").Exists() || time.Since(began) > patience {
			c.t.Fatalf("no %s in %s", path, text)
		}
		content = next
	}
	return content
}

func onScreen(text string) string { return `screen.lines.@flatten.#(text%"*` + text + `*")` }

func TestOnlyItsOwnPageGetsIn(t *testing.T) {
	c := newConsole(t)
	for name, adjust := range map[string]func(*http.Request){
		"no token":      func(r *http.Request) { r.URL.RawQuery = "" },
		"a wrong token": func(r *http.Request) { r.URL.RawQuery += "A" },
		"another host":  func(r *http.Request) { r.Host = "rebound.example.test" },
		"another site":  func(r *http.Request) { r.Header.Set("Origin", "https://example.test") },
		"another port":  func(r *http.Request) { r.Header.Set("Origin", "http://127.0.0.1:3000") },
		"a null origin": func(r *http.Request) { r.Header.Set("Origin", "null") },
	} {
		for path, body := range map[string]string{"/": "", "/api/state": "", "/api/sessions": `{"kind":"shell"}`} {
			if status, _ := c.call(path, body, adjust); status != http.StatusForbidden {
				t.Errorf("%s with %s: %d", path, name, status)
			}
		}
	}
	if status, _ := c.call("/api/runs/..%2f..%2fweb%2fx", "", func(r *http.Request) { r.URL.RawQuery = "" }); status != http.StatusForbidden {
		t.Errorf("a path that only looks like an asset's: %d", status)
	}
	for _, form := range []string{`{"kind":"shell","on":"-oProxyCommand=x"}`, `{"kind":"terminal","command":"echo $HOME"}`, `{"kind":"x"}`, `{`} {
		if status, _ := c.call("/api/sessions", form); status != http.StatusBadRequest {
			t.Errorf("%s: %d", form, status)
		}
	}
	if state := c.ok("/api/state", ""); gjson.Get(state, "sessions.#").Int() != 0 {
		t.Errorf("something was started: %s", state)
	}
	c.Rontye("console", "--listen", testnet.HostV4+":0").Exits(2)
}

func TestNoRunReachesIt(t *testing.T) {
	c := newConsole(t)
	_, port, _ := strings.Cut(c.address, ":")
	c.Loopback().HTTP(8000, testnet.Text("neighbour"))
	script := fmt.Sprintf(`for h in 127.0.0.1 localhost 0.0.0.0 '[::ffff:127.0.0.1]'; do
		curl -s -o /dev/null -w '%%{http_code} ' -H 'Host: localhost' "http://$h:%s/?token=%s"
	done; curl -s localhost:8000; rontye console 2>&1`, port, c.token)
	// The second run knows nothing of the console's RONTYE_HOME.
	for _, home := range []string{"", testnet.Home + "/other"} {
		out := c.Sealed([]string{"bash", "-c", script}, "--allow-host", "127.0.0.0/8", "--allow-host", c.address, "--allow-host", "0.0.0.0").
			Setenv("RONTYE_HOME=" + home).Run().Exits(2).Stdout
		if !strings.HasPrefix(out, "403 403 403 403 neighbour") || !strings.Contains(out, "does not work inside a run") {
			t.Errorf("got %q", out)
		}
	}
	if requests := testnet.Events[flow.Request](c.Record()); requests[0].Rule != "console" || requests[1].Rule != "console" {
		t.Errorf("the gateway did not refuse it:\n%s", c.Record())
	}
}

func TestTerminalOutlastsCtrlZAndEndsWithTheConsole(t *testing.T) {
	c := newConsole(t)
	session := c.start(`{"kind":"terminal","command":"sh -c 'echo ready; read x; echo got-$x; read x'","seal":true}`)
	c.await(session, onScreen("ready"))
	c.ok(session, `{"text":"\u001a"}`)
	c.await(session, onScreen("^Z"))
	c.ok(session, `{"text":"it\r"}`)
	c.await(session, onScreen("got-it"))
	c.cmd.Signal(syscall.SIGTERM)
	c.cmd.Wait().OK()
	if exits := testnet.Events[flow.Exit](c.Record()); len(exits) != 1 {
		t.Errorf("the run did not end in order:\n%s", c.Record())
	}
}

func TestRefusalIsTheSame(t *testing.T) {
	c := newConsole(t)
	c.WriteFile(testnet.Home+"/.rontye/config.toml", "[guardrail]\njudge = 'enforce'\n")
	session := c.start(`{"kind":"terminal","command":"touch started"}`)
	c.await(session, onScreen("guardrail-unavailable"))
	if c.await(session, "exit").Get("exit").Int() != 2 || c.Exists("started") {
		t.Error("the command started")
	}
}

func TestConversationRemembers(t *testing.T) {
	for _, agent := range []realagent.Agent{realagent.ClaudeCode(), realagent.Droid()} {
		t.Run(agent.Label, func(t *testing.T) {
			testnet.Full(t)
			agent.Need(t)
			c := newConsole(t, append(agent.Env, agent.KeyVar+"="+agent.Key)...)
			model := agent.Serve(c.Net, scripted.Script{"TASK": nil})
			preset := gjson.Get(c.ok("/api/presets", ""), `#(program=="`+agent.Args[0]+`").headless`)
			session := c.start(`{"kind":"conversation","seal":true,"command":` + preset.Raw + `}`)
			for i, prompt := range []string{"TASK remember quince", "--version TASK and medlar"} {
				c.ok(session, fmt.Sprintf(`{"text":%q}`, prompt))
				if content := c.await(session, fmt.Sprintf("turns.%d.exit", i)); content.Get(fmt.Sprintf("turns.%d.exit", i)).Int() != 0 {
					t.Fatal(content)
				}
			}
			for _, r := range model.Requests() {
				if body := string(r.Body); strings.Contains(body, "quince") && strings.Contains(body, "medlar") {
					return
				}
			}
			t.Error("no model call had both prompts")
		})
	}
}
