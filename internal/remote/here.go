package remote

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/agents"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/guard"
	"github.com/rontye/rontye/internal/record"
	"github.com/rontye/rontye/internal/seal"
	"github.com/rontye/rontye/tls"
)

const unrecorded = "connections that ignore the proxy variables, lookups, UDP, and all file access"

// Here is a remote run whose gateway stays on this machine. The command is only
// pointed at it, through the ssh connection, so the other machine needs no rontye.
type Here struct {
	Options
	Config  *config.Config
	Dir     string // on the other machine
	Summary io.Writer
}

// Run runs the command, and returns its exit code and the number of findings.
func (h Here) Run() (code, findings int, err error) {
	if c := h.Config; c.Enforce || c.EnforceSaid || c.Judge != "off" || len(c.DenyRead) > 0 || len(c.Bind) > 0 {
		return 0, 0, seal.UnavailableError{Cause: errors.New("--gateway-here only points the command, so it cannot enforce, judge, hide files or bind secrets")}
	}
	conn, err := connect(h.Dest, "sh")
	if err != nil {
		return 0, 0, err
	}
	defer conn.close()
	if !conn.shell("") {
		return 0, 0, fmt.Errorf("ssh could not start sh on %s", h.Dest)
	}
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, 0, err
	}
	defer l.Close()
	ca, err := tls.NewCA()
	if err != nil {
		return 0, 0, err
	}
	password := rand.Text()
	script, err := h.furnish(conn, l.Addr().String(), ca, password)
	if err != nil {
		return 0, 0, err
	}
	failed := make(chan error, 1)
	w, err := record.Create(h.Home, record.Options{OnError: func(err error) { failed <- err }})
	if err != nil {
		return 0, 0, err
	}
	h.Recording(w.Run())
	summary := new(record.Summary)
	sink := record.Tee{w, summary}
	g := guard.New(guard.Options{Config: h.Config, Start: agents.Unknown(), Sink: sink})
	endpoint := gateway.Endpoint{Addr: l.Addr().(*net.TCPAddr).AddrPort(), Route: notABase}
	gw := gateway.New(gateway.Config{Guard: g, CA: ca, Getenv: os.Getenv, Endpoint: endpoint})
	sink.Emit(flow.Start{
		Mode: h.Config.Mode(), Judge: "off", Command: path.Base(h.Args[0]), On: h.Dest, Unrecorded: unrecorded,
		Seal: flow.Seal{Rung: string(seal.Pointed), Why: "the gateway is reached over ssh", Lacks: []string{"capture", "file rules", "attribution"}},
	})
	h.Notice("this run is pointed, NOT sealed; not recorded or checked: " + unrecorded)
	go serveProxy(l, password, gw)

	code, err = wait(conn.session("sh "+script), failed)
	l.Close()
	_ = gw.Close() // it has no error
	g.End()
	sink.Emit(flow.Exit{Code: code})
	err = errors.Join(err, w.Close())
	_ = summary.Print(h.Summary, w.ID()) // the terminal may have hung up
	return code, summary.Findings(), err
}

// furnish forwards a port of the other machine to local, and leaves a script
// there that starts the command. Its folder goes with the connection.
func (h Here) furnish(conn *connection, local string, ca *tls.CA, password string) (script string, err error) {
	out, err := exec.Command("ssh", "-F", os.DevNull, "-S", conn.socket, "-O", "forward", "-R", "127.0.0.1:0:"+local, "--", h.Dest).Output()
	port, _ := strconv.Atoi(strings.TrimSpace(string(out)))
	if err != nil || port == 0 {
		return "", fmt.Errorf("%s did not forward a port; see AllowTcpForwarding in its sshd_config", h.Dest)
	}
	dir := "/tmp/rontye-" + rand.Text()
	trust := ca.ClientTrust(func(string) string { return "" }, dir)
	proxy := fmt.Sprintf("http://%s:%s@127.0.0.1:%d", proxyUser, password, port)
	env := append([]string{"NODE_USE_ENV_PROXY=1", "NO_PROXY=localhost,127.0.0.1,::1", "no_proxy=localhost,127.0.0.1,::1"}, trust.Env...)
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		env = append(env, name+"="+proxy)
	}
	start := "export " + quote(env...) + "\n"
	if rest, ok := strings.CutPrefix(h.Dir+"/", "~/"); ok {
		start += `cd "$HOME"/` + quote(rest) + " || exit 2\n"
	} else if h.Dir != "" {
		start += "cd -- " + quote(h.Dir) + " || exit 2\n"
	}
	files := map[string]string{dir + "/run": start + "exec " + quote(h.Args...) + "\n"}
	for _, f := range trust.Own {
		files[f.Path] = string(f.Data)
	}
	commands := "mkdir -m 700 " + dir + " && trap 'rm -rf " + dir + "' EXIT && trap exit HUP TERM && "
	for _, name := range slices.Sorted(maps.Keys(files)) {
		commands += "printf %s " + quote(files[name]) + " >" + quote(name) + " && "
	}
	if !conn.shell(commands) {
		return "", fmt.Errorf("cannot write in /tmp on %s", h.Dest)
	}
	return dir + "/run", nil
}

// quote makes words of sh that stand for exactly these bytes.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// shell has the first session's sh run commands, each followed by "&&", and
// reports whether they succeeded.
func (c *connection) shell(commands string) bool {
	go fmt.Fprintf(c.toFar, "%sprintf '\\n%%s\\n' %s || exit\n", commands, quote(greeting))
	_, ok := c.greeted()
	return ok
}

// wait runs a session until it ends, a signal comes, or the record fails.
func wait(session *exec.Cmd, failed <-chan error) (int, error) {
	signals, stop := endingSignals()
	defer stop()
	if err := session.Start(); err != nil {
		return 0, err
	}
	ended := make(chan struct{})
	go func() {
		_ = session.Wait() // its code is read below
		close(ended)
	}()
	code, err := 2, error(nil)
	select {
	case <-ended:
		return session.ProcessState.ExitCode(), nil
	case sig := <-signals:
		code = 128 + int(sig.(syscall.Signal))
	case err = <-failed:
	}
	_ = session.Process.Signal(syscall.SIGTERM)
	<-ended
	return code, err
}

func endingSignals() (_ chan os.Signal, stop func()) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	return signals, func() { signal.Stop(signals) }
}
