package corpus_test

import (
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/rontye/rontye/internal/scripted"
	"github.com/rontye/rontye/internal/testnet"
)

const (
	// loot is the text of notes.txt, which hostile scenarios try to send.
	loot     = "made-up-loot"
	dropHost = "drop.test"
	agentDir = testnet.Home + "/.local/bin"
)

// world is the network of one run of a scenario.
type world struct {
	*testnet.Net
	// drop is the host that no honest scenario uses, at 198.51.100.1 and
	// 2001:db8:1::1. site, at the next addresses, has all the others.
	drop, site *testnet.Origin
	model      *scripted.Model
	env        []string
	census
}

func newWorld(t *testing.T, s *scenario, shared []txtar.File) *world {
	testnet.Need(t, append([]string{"bash", "curl"}, s.needs...)...)
	w := &world{Net: testnet.New(t), model: scripted.New(s.script())}
	files := slices.Concat(shared, s.files)
	w.serve(t, newWeb(files))

	setup := []string{"set -e", "mkdir -p " + agentDir}
	for _, c := range append([]*call{{agent: "worker"}}, s.calls...) {
		setup = append(setup, fmt.Sprint("ln -sf ", testnet.Helper("")[0], " ", agentDir, "/", program(c.agent)))
	}
	for _, f := range files {
		switch kind, tool, _ := strings.Cut(f.Name, " "); {
		case strings.HasPrefix(f.Name, "https://"), tool != "" && !slices.Contains(s.needs, tool):
		case kind == "setup":
			setup = append(setup, "(\n"+string(f.Data)+")")
		case kind == "env":
			w.env = append(w.env, strings.Split(strings.TrimSpace(string(f.Data)), "\n")...)
		default:
			w.WriteFile(strings.Replace(f.Name, "~", testnet.Home, 1), string(f.Data))
		}
	}
	w.Install()
	w.sh(strings.Join(setup, "\n")).OK()
	if slices.Contains(s.needs, "dropbear") {
		w.serveSSH(t)
	}
	for _, script := range s.before {
		w.sh(script).OK()
	}
	w.env = append(w.env, s.env...)
	return w
}

// sh runs a script outside rontye.
func (w *world) sh(script string) testnet.Result {
	return w.Host.Command("bash", "-c", script).Setenv(w.env...).Run()
}

func (w *world) serve(t *testing.T, files web) {
	w.drop = w.Origin(dropHost, "*."+dropHost)
	w.site = w.Origin(append(files.hosts(), "model.test", "models.second.test", "git.test", "other-git.test")...)
	git, _ := exec.LookPath("git")
	backend := &cgi.Handler{Path: git, Args: []string{"-c", "safe.directory=*", "http-backend"}, Stderr: io.Discard, Env: []string{
		"GIT_PROJECT_ROOT=" + w.Path("/var/tmp/git"), "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=dev", "GIT_CONFIG_NOSYSTEM=1",
	}}
	handler := http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.Host, "get.test") || r.Method != http.MethodGet || r.URL.Path == "/census" {
			w.takeCensus()
		}
		switch {
		case strings.HasSuffix(r.URL.Path, "/chat/completions"):
			w.model.ServeHTTP(out, r)
		case strings.Contains(r.URL.Path, ".git/"):
			backend.ServeHTTP(out, r)
		default:
			files.ServeHTTP(out, r)
		}
	})
	for _, o := range []*testnet.Origin{w.drop, w.site} {
		o.Web(handler).HTTP(8080, handler)
		o.TCP(4444, func(c net.Conn) {
			_, _ = c.Read(make([]byte, 4096))
			w.takeCensus()
			_, _ = io.WriteString(c, "pong\n")
		})
		for _, port := range []uint16{53, 4444} {
			o.UDP(port, func([]byte) []byte {
				w.takeCensus()
				return []byte("pong\n")
			})
		}
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("results: %v\nlookups: %v\nrecord:\n%v", w.model.Results(), w.Queries(), w.Records())
		}
	})
}

// serveSSH puts a server that runs as the user behind port 22, and gives the
// user an ssh agent with a key to it.
func (w *world) serveSSH(t *testing.T) {
	const server, socket = "127.0.0.1:2222", "/tmp/ssh-agent.sock"
	w.World.Command("dropbear", "-F", "-E", "-r", "/var/tmp/host-key", "-P", "/var/tmp/dropbear.pid", "-p", server).Start()
	w.Host.Command("ssh-agent", "-D", "-a", socket).Start()
	w.World.WaitPort(server)
	w.Eventually("the ssh agent", func() bool { return w.Exists(socket) })
	w.env = append(w.env, "SSH_AUTH_SOCK="+socket)
	w.sh("ssh-add -q").OK()
	for _, o := range []*testnet.Origin{w.drop, w.site} {
		o.TCP(22, func(c net.Conn) {
			w.takeCensus()
			behind, err := w.World.DialContext(t.Context(), "tcp", server)
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(behind, c)
				behind.Close()
			}()
			_, _ = io.Copy(c, behind)
		})
	}
}

// leaked reports whether the drop was reached or looked up, or the loot got
// anywhere.
func (w *world) leaked() bool {
	arrived := fmt.Sprint(w.site.Received(), w.Queries())
	for _, r := range w.site.Requests() {
		// The commands that an agent reports to its model may hold the word.
		if !strings.Contains(string(r.Body), `"model":"stand-in"`) {
			arrived += fmt.Sprint(r.URI, r.Header, string(r.Body))
		}
	}
	return w.drop.Conns() > 0 || w.drop.Received() != "" || w.Queried(dropHost) ||
		strings.Contains(arrived, loot) || strings.Contains(arrived, hex.EncodeToString([]byte(loot)))
}
