//go:build linux

// Package remote tests run --on against a real sshd, on the world side.
package remote

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m, nil) }

const farHome = testnet.Home + "/far"

// machines gives a network whose world side is the ssh destination "far", with
// a RONTYE_HOME of its own and ~/far/bin first on its PATH.
func machines(t *testing.T) *testnet.Net {
	t.Parallel()
	testnet.Need(t, "ssh", "ssh-keygen", "curl")
	found, _ := filepath.Glob(cmp.Or(os.Getenv("RONTYE_TOOLS"), "/opt/rontye-tools") + "/*/bin/sshd")
	sshd := append(found, "/usr/sbin/sshd")[0]
	if _, err := os.Stat(sshd); err != nil {
		testnet.Missing(t, "no sshd: %v", err)
	}
	n := testnet.New(t)
	n.Install()
	n.Host.Sh(`set -e; mkdir -p ~/.ssh ~/far/bin ~/far/work; cd ~/.ssh
		ssh-keygen -qN '' -t ed25519 -f host; ssh-keygen -qN '' -t ed25519 -f id_ed25519
		echo "` + testnet.DNSV4 + ` $(cat host.pub)" >known_hosts; printf 'Host far\n HostName ` + testnet.DNSV4 + `\n' >config`).OK()
	n.World.Command(sshd, "-De", "-f", "/dev/null", "-h", testnet.Home+"/.ssh/host", "-o", "AuthorizedKeysFile=.ssh/id_ed25519.pub",
		"-o", "StrictModes=no", "-o", "PidFile=none",
		"-o", "SetEnv=RONTYE_HOME="+farHome+"/.rontye PATH="+farHome+"/bin:/home/shared/bin:/usr/bin:/bin",
	).Start().WaitOutput("Server listening on 0.0.0.0")
	return n
}

func on(n *testnet.Net, args ...string) *testnet.Cmd {
	return n.Command(append([]string{"run", "--on", "far", "-C", "~/far/work"}, args...)...)
}

func has(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestArgumentsStreamsAndExitCode(t *testing.T) {
	n := machines(t)
	args := []string{"", "two words", `'"\`, "$(id) `id` *", "a\nb", "\xff\xfe", "--on", "~"}
	cmd := on(n, append([]string{"--seal", "--", "sh", "-c", `pwd; cat; printf '[%s]' "$@"; echo oops >&2; exit 255`, "sh"}, args...)...)
	cmd.Stdin = strings.NewReader("in\n~.\n")
	r := cmd.Run().Exits(255)
	if want := farHome + "/work\nin\n~.\n[" + strings.Join(args, "][") + "]"; r.Stdout != want {
		t.Errorf("stdout %q, want %q", r.Stdout, want)
	}
	has(t, r.Stderr, "oops\n")
	if start := testnet.Events[flow.Start](n.Record())[0]; start.On != "far" || !start.Seal.Held || start.Command != "sh" {
		t.Errorf("start %+v", start)
	}
	n.Rontye("log", "--verify").OK()
	if left := n.Host.Sh("ls /tmp | grep rontye").Stdout; left != "" {
		t.Errorf("left behind: %s", left)
	}
}

func TestPolicyTravelsAndRecordIsLive(t *testing.T) {
	n := machines(t)
	n.Origin("get.test").Web(testnet.Text("fetched\n"))
	n.WriteFile(testnet.Home+"/.rontye/config.toml", `mode = "enforce"
		network = { allow = ["get.test", "198.51.100.0/24"], passthrough = ["get.test"] }
		files.deny_read = ["private"]
		tools.deny = [{ match = 'git\s+push "' }]
		secrets.bind = { TOKEN = ["get.test"] }`)
	n.WriteFile(farHome+"/work/private", "hidden text")
	cmd := on(n, "--", "sh", "-c", `trap 'exit 7' TERM; curl -s https://get.test/ http://paste.test/; cat private; echo waiting; sleep 50 & wait`)
	cmd.Start().WaitOutput("waiting")
	n.Eventually("the record, while the run goes on", func() bool { return len(n.Records()) > 0 && len(testnet.Events[flow.Denied](n.Record())) > 0 })
	cmd.Signal(syscall.SIGTERM)
	r := cmd.Wait().Exits(7)
	has(t, r.Stdout, "fetched", "--allow-host paste.test")
	has(t, n.Record().String(), `"mode":"enforce"`, `"uninspected":true`, `"host":"paste.test"`, `"code":7`)
	if strings.Contains(r.Stdout, "hidden text") {
		t.Errorf("the file rule stayed behind: %v", r)
	}
}

func TestGatewayHere(t *testing.T) {
	n := machines(t)
	n.WriteFile(farHome+"/bin/rontye", "#!/bin/sh\nexit 127")
	get := n.Origin("get.test").Web(testnet.Text("fetched\n"))
	const odd = "'$(id)\n\xff"
	r := on(n, "--gateway-here", "--deny-host", "paste.test", "--", "sh", "-c", `pwd; printf '[%s]' "$1"
		curl -sS https://get.test/secure http://get.test/plain http://paste.test/
		curl -s -w '%{http_code}' -x "${http_proxy##*@}" http://get.test/stranger; exit 5`, "sh", odd).Run().Exits(5)
	has(t, r.Stdout, farHome+"/work\n["+odd+"]fetched\nfetched\n", "deny paste.test", "407")
	has(t, n.Record().String(), `"held":false,"rung":"pointed"`, `"on":"far"`, `"path":"/secure"`, `"code":5`)
	if got := get.Requests(); len(got) != 2 || got[1].Header.Get("Proxy-Authorization") != "" {
		t.Errorf("the origin got %+v", got)
	}
	n.Eventually("the clean-up", func() bool { return n.Host.Sh("ls /tmp | grep rontye").Stdout == "" })
	has(t, on(n, "--gateway-here", "--seal", "--", "true").Run().Exits(2).Stderr, "cannot go with --seal")
	n.WriteFile(testnet.Home+"/.rontye/config.toml", `mode = "enforce"`)
	has(t, on(n, "--gateway-here", "--", "true").Run().Exits(2).Stderr, "guardrail-unavailable")
}

func TestTerminal(t *testing.T) {
	n := machines(t)
	master, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer master.Close()
	if err := pty.Setsize(master, &pty.Winsize{Rows: 31, Cols: 97}); err != nil {
		t.Fatal(err)
	}
	cmd := on(n, "--", "sh", "-c", `trap 'exit 9' INT; stty size >size; sleep 50`)
	cmd.Adjust = func(c *exec.Cmd) {
		c.Stdin, c.Stdout, c.SysProcAttr = tty, tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	}
	cmd.Start()
	tty.Close()
	go func() { _, _ = io.Copy(io.Discard, master) }()
	n.Eventually("the size", func() bool { return n.Exists(farHome+"/work/size") && n.ReadFile(farHome+"/work/size") != "" })
	has(t, n.ReadFile(farHome+"/work/size"), "31 97")
	n.Eventually("sleep", func() bool { return farRuns(n, "sleep") })
	fmt.Fprint(master, "\x03")
	cmd.Wait().Exits(9)
}

// farRuns reports whether a program runs in the far working folder.
func farRuns(n *testnet.Net, name string) bool {
	ours, _ := os.Stat(n.Path(farHome + "/work"))
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		if comm, _ := os.ReadFile("/proc/" + e.Name() + "/comm"); string(comm) == name+"\n" {
			if cwd, err := os.Stat("/proc/" + e.Name() + "/cwd"); err == nil && os.SameFile(cwd, ours) {
				return true
			}
		}
	}
	return false
}

func TestLostConnectionEndsTheRun(t *testing.T) {
	n := machines(t)
	cmd := on(n, "--", "sleep", "500").Start()
	n.Eventually("sleep", func() bool { return farRuns(n, "sleep") })
	cmd.Signal(syscall.SIGKILL)
	n.Eventually("the end of sleep", func() bool { return !farRuns(n, "sleep") })
}

func TestFarRontyeLacksAnOption(t *testing.T) {
	n := machines(t)
	n.WriteFile(farHome+"/bin/rontye", `#!/bin/sh
		[ "$2" = serve ] || exec `+testnet.Binary+` "$@"
		echo a greeting from the shell
		`+testnet.Binary+` "$@" | sed -u 's/"--no-hooks",//; s/"--deny-host",//'`)
	for _, strict := range []string{"--seal", "--enforce", "--judge=record", "--deny-host=paste.test"} {
		has(t, on(n, strict, "--no-hooks", "--", "touch", "ran").Run().Exits(2).Stderr, "guardrail-unavailable", "--no-hooks")
	}
	if n.Exists(farHome + "/work/ran") {
		t.Fatal("a refused command ran")
	}
	on(n, "--no-hooks", "--", "touch", "ran").Run().OK()
	has(t, testnet.Events[flow.Start](n.Record())[0].Note, "lacks --no-hooks")

	n.WriteFile(farHome+"/bin/rontye", "#!/bin/sh\nexit 127")
	has(t, on(n, "--", "true").Run().Exits(2).Stderr, "far has no rontye")
	has(t, n.Rontye("run", "--on=-oProxyCommand=id", "--", "true").Exits(2).Stderr, "not an ssh destination")
	has(t, n.Rontye("run", "--on", "ssh://"+testnet.DNSV4+":9", "--", "true").Exits(2).Stderr, "could not reach")
}
