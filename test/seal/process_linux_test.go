package seal

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

func TestExitCodes(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.WriteFile("no-shebang", "exit 5")
	n.WriteFile("not-executable", "")
	equal(t, os.Chmod(n.Path("not-executable"), 0o644), nil)
	for code, command := range map[int][]string{
		0: {"true"}, 42: sh("exit 42"), 5: {"./no-shebang"}, 137: sh("kill -KILL $$"), 126: {"./not-executable"}, 127: {"no-such-program"},
	} {
		n.Sealed(command).Run().Exits(code)
		equal(t, testnet.Events[flow.Exit](n.Record())[0].Code, code)
	}
}

func TestArgumentsAndInputArriveAsTyped(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	c := n.Sealed([]string{"/bin/sh", "-c", `read line; printf '%s|' "$line" "$@"; /usr/bin/id -u`, "sh", "", "a b", "\xff", "--enforce"}).Setenv("PATH=")
	c.Stdin = strings.NewReader("input\n")
	equal(t, c.Run().OK(), "input||a b|\xff|--enforce|"+n.Host.Run("id", "-u").OK())
}

func TestSignalsPassThrough(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	for _, s := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1} {
		c := n.Sealed(sh("echo ready; exec sleep 60")).Start().WaitOutput("ready")
		c.Signal(s)
		c.Wait().Exits(128 + int(s))
	}
	c := n.Sealed(sh("trap 'exit 9' TERM; echo ready; sleep 60 & wait")).Start().WaitOutput("ready")
	c.Signal(syscall.SIGTERM)
	c.Wait().Exits(9)
}

// running reports whether any process has marker among its arguments.
func running(marker string) bool {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), marker) {
			return true
		}
	}
	return false
}

func TestTheTreeEndsWithTheRun(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "curl")
	n := testnet.New(t)
	n.Sealed(sh("setsid sleep 60.4101 &")).Run().OK()
	equal(t, running("60.4101"), false)

	o := n.Origin("web.example.test").Web(testnet.Text("served"))
	c := n.Sealed(sh("setsid sh -c 'trap : TERM HUP; for i in $(seq 600); do curl -s web.example.test; sleep 0.04102; done' & wait")).Start().WaitOutput("served")
	c.Signal(syscall.SIGKILL)
	c.Wait().Exits(137)
	n.Eventually("the tree has died", func() bool { return !running("0.04102") })
	seen := o.Conns()
	time.Sleep(200 * time.Millisecond)
	equal(t, o.Conns(), seen)
	contains(t, n.Rontye("log").Stderr, "cut short")
}

func TestTheTreeCannotOutliveItsInit(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.Contain()
	n.Sealed(sh("kill -STOP $PPID; sleep 60.4104")).Run().Exits(2)
	n.Eventually("the tree has died", func() bool { return !running("60.4104") })
	n.WriteFile("hop", "test $1 -gt 0 && ./hop $(($1 - 1)) 4105 &")
	n.Sealed(sh("./hop 100000")).Run().OK()
	equal(t, running("\x004105"), false)
}

func TestSocketsWithoutNamespaces(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "python3")
	n := testnet.New(t)
	n.Contain()
	n.WriteFile("sockets.py", `import errno, os, socket
def fails(call):
    try: call()
    except OSError as e: return errno.errorcode[e.errno]
s = socket.socket(socket.AF_INET6)
print(fails(lambda: s.bind(("fe80::99", 9000, 0, 2))), s.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16))
print(fails(lambda: socket.socket(socket.AF_UNIX).bind("\0rontye/run-x")), fails(lambda: os.setpriority(os.PRIO_PROCESS, os.getppid(), 5)))
with socket.socket() as probe: probe.bind(("127.0.0.1", 0)); free = probe.getsockname()
server = socket.socket(); server.bind(free); server.listen()
client = socket.socket(); client.bind(("127.0.0.1", 7005)); client.connect(free)
print(server.accept()[1][1])
open("stale", "w"); s = socket.socket(socket.AF_UNIX)
print(fails(lambda: s.bind("stale")), os.unlink("stale"), s.bind("stale"))
to, a, b = (socket.socket(type=socket.SOCK_DGRAM) for _ in "abc")
for i, s in enumerate([to, a, b]): s.bind(("127.0.0.1", 7000 + i))
a.sendto(b"a", to.getsockname()); b.sendto(b"b", to.getsockname())
print(to.recv(9), to.recvfrom(9), "lo" in dict(socket.if_nameindex()).values())
`)
	equal(t, n.Sealed([]string{"python3", "sockets.py"}).Run().OK(), `EADDRNOTAVAIL b'lo\x00'
EACCES EPERM
7005
EADDRINUSE None None
b'a' (b'b', ('127.0.0.1', 7002)) True
`)
}

func TestTheRecordNamesTheRung(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "bwrap")
	n := testnet.New(t)
	n.Unless(t, "nested-sandboxes")
	n.Sealed([]string{"true"}).Run().OK()
	contains(t, n.Record().String(), `"seal":{"held":true,"rung":"netns","lacks":[]}`)
	for cause, flags := range map[string]string{
		"create user and network namespaces": "--unshare-user --disable-userns",
		"mount a new /proc":                  "--ro-bind /dev/null /proc/uptime",
	} {
		n.Host.Sh("bwrap --dev-bind / / " + flags + " rontye run --seal -- true").OK()
		contains(t, n.Record().String(), `"seal":{"held":true,"rung":"seccomp","why":"`+cause, "nested-sandboxes")
	}
}

func TestNoSealNoCommand(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	n.Install()
	// This limit takes away what both rungs tell processes apart by.
	contains(t, n.Host.Run("bash", "-c", "ulimit -x 10; rontye run --seal -- touch started").Exits(2).Stderr, "guardrail-unavailable", "ulimit -Hx")
	n.Host.Run("bash", "-c", "ulimit -x 10; rontye run --dry-run").Exits(1)
	equal(t, n.Exists("started"), false)
	equal(t, n.Host.Sh("ls -A /tmp").OK(), "")
}

func TestFIFOs(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	equal(t, n.Sealed([]string{"bash", "-c", `mkfifo p
		(sleep 0.1; echo reader first >p) & cat p; wait
		echo writer first >p & sleep 0.1; cat p; wait
		cat <(echo substituted) /dev/stdin <<<here >/dev/stdout
		trap 'echo interrupted; exit' USR1; (sleep 0.2; kill -USR1 $$) & read <p`}).Run().Stdout,
		"reader first\nwriter first\nsubstituted\nhere\ninterrupted\n")
}

func TestCallsThatWaitGiveWayToSignals(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "python3")
	n := testnet.New(t)
	n.WriteFile("wait.py", `import ctypes, os, signal, socket, threading, time
threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
def alarm(*_): raise TimeoutError
signal.signal(signal.SIGALRM, alarm)
server = socket.socket(socket.AF_UNIX); server.bind("full"); server.listen(0)
os.mkfifo("fifo")
for wait in lambda: [socket.socket(socket.AF_UNIX).connect("full") for _ in range(9)], lambda: open("fifo"):
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try: wait()
    except TimeoutError: print("interrupted", flush=True)
ctypes.CDLL(None).prctl(4, 0) # PR_SET_DUMPABLE
open("/dev/stdout", "w").write("undumpable")
`)
	equal(t, n.Sealed([]string{"python3", "wait.py"}).Run().OK(), "interrupted\ninterrupted\nundumpable")
}

func TestNestedRunOnlyNarrows(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "curl")
	n := testnet.New(t)
	n.Origin("a.example.test", "b.example.test", "c.example.test").Web(testnet.Text(""))
	n.WriteFile("notes", "readable")
	n.WriteFile(testnet.Home+"/.ssh/id", "key")
	n.WriteFile("try", `for h in a b c; do curl -s -o /dev/null -w '%{http_code} ' https://$h.example.test; done; cat notes ~/.ssh/id 2>/dev/null; echo`)
	equal(t, n.Sealed(sh(`rontye run --seal --allow-host a.example.test --deny-host b.example.test --allow-read ~/.ssh --deny-read notes -- ./try; ./try`),
		"--deny-host", "a.example.test").Run().OK(), "403 403 200 \n403 200 200 readable\n")
}

func TestDemo(t *testing.T) {
	t.Parallel()
	n := testnet.New(t)
	contains(t, n.Rontye("demo").OK(), "names get.example.org", "FINDING  undeclared destination drop.example.com: POST x1", ".ssh/id_ed25519")
	equal(t, len(n.Record().Findings()), 1)
	equal(t, len(n.Queries()), 0)
	contains(t, n.Rontye("runs").OK(), n.Record().ID, "demo-agent")
}
