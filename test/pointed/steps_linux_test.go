package pointed_test

import (
	"encoding/json"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/internal/doctor"
	"github.com/rontye/rontye/internal/testnet"
)

// step is a system call of the set-up, with the values of its first arguments
// where those tell it from others.
type step struct {
	call uint32
	args []int
}

const anyValue = -1

func steps() map[string]step {
	return map[string]step{
		"namespaces":     {unix.SYS_CLONE, nil},
		"netlink-route":  {unix.SYS_SOCKET, []int{unix.AF_NETLINK, anyValue, unix.NETLINK_ROUTE}},
		"nftables":       {unix.SYS_SOCKET, []int{unix.AF_NETLINK, anyValue, unix.NETLINK_NETFILTER}},
		"sock-diag":      {unix.SYS_SOCKET, []int{unix.AF_NETLINK, anyValue, unix.NETLINK_SOCK_DIAG}},
		"transparent":    {unix.SYS_SETSOCKOPT, []int{anyValue, unix.SOL_IP, unix.IP_TRANSPARENT}},
		"bind-to-device": {unix.SYS_SETSOCKOPT, []int{anyValue, unix.SOL_SOCKET, unix.SO_BINDTODEVICE}},
		"listen":         {unix.SYS_LISTEN, nil},
		"mount":          {unix.SYS_MOUNT, nil},
		"read-only":      {unix.SYS_MOUNT_SETATTR, nil},
		"open-tree":      {unix.SYS_OPEN_TREE, nil},
		"move-mount":     {unix.SYS_MOVE_MOUNT, nil},
		"setns":          {unix.SYS_SETNS, nil},
		"close-range":    {unix.SYS_CLOSE_RANGE, nil},
		"capabilities":   {unix.SYS_CAPSET, nil},
		"no-new-privs":   {unix.SYS_PRCTL, []int{unix.PR_SET_NO_NEW_PRIVS}},
		"subreaper":      {unix.SYS_PRCTL, []int{unix.PR_SET_CHILD_SUBREAPER}},
		"filter":         {unix.SYS_SECCOMP, nil},
		"pidfd-getfd":    {unix.SYS_PIDFD_GETFD, nil},
		"read-memory":    {unix.SYS_PROCESS_VM_READV, nil},
		"write-memory":   {unix.SYS_PROCESS_VM_WRITEV, nil},
		"landlock":       {unix.SYS_LANDLOCK_CREATE_RULESET, nil},
		"landlock-rule":  {unix.SYS_LANDLOCK_ADD_RULE, nil},
		"landlock-enter": {unix.SYS_LANDLOCK_RESTRICT_SELF, nil},
		"canary":         {unix.SYS_CONNECT, nil},
	}
}

func helpers() testnet.Helpers { return testnet.Helpers{"refuse": refuse} }

// refuse executes args[1:] under a filter that fails the steps in args[0].
func refuse(args []string) error {
	var code []unix.SockFilter
	for name := range strings.SplitSeq(args[0], ",") {
		s := steps()[name]
		var rule []unix.SockFilter
		require := func(offset int, test uint16, value uint32) {
			rule = append(rule, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: uint32(offset)}, unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value})
		}
		require(0, unix.BPF_JEQ, s.call)
		for i, value := range s.args {
			if value != anyValue {
				require(16+8*i, unix.BPF_JEQ, uint32(value))
			}
		}
		if s.call == unix.SYS_CLONE {
			require(16, unix.BPF_JSET, unix.CLONE_NEWUSER)
		}
		for i := 1; i < len(rule); i += 2 {
			rule[i].Jf = uint8(len(rule) - i)
		}
		code = append(append(code, rule...), unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})
	}
	code = append(code, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	prog := &unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(prog))); errno != 0 {
		return errno
	}
	return unix.Exec(args[1], args[1:], os.Environ())
}

func without(n *testnet.Net, refused string, args ...string) *testnet.Cmd {
	n.Install()
	return n.Host.Command(testnet.Helper("refuse", append([]string{refused, testnet.Binary}, args...)...)...)
}

func TestFailedStepNeverStartsLessThanRecorded(t *testing.T) {
	const script = `echo started; cat ~/.ssh/id_ed25519; echo changed >locked.txt; echo >~/outside
		curl -s --noproxy '*' -m 20 http://denied.test/; true`
	for name := range steps() {
		for _, refused := range slices.Compact([]string{name, strings.TrimSuffix("namespaces,"+name, ",namespaces")}) {
			t.Run(refused, func(t *testing.T) {
				t.Parallel()
				n := newNet(t)
				denied := n.Origin("denied.test").Web(testnet.Text(""))
				n.WriteFile(testnet.Home+"/.ssh/id_ed25519", "made-up-key")
				n.WriteFile("agent.lock", "version: 1\nprotect: [locked.txt]\n")
				n.WriteFile("locked.txt", "as it was")
				result := without(n, refused, "run", "--deny-host", "denied.test", "--", "sh", "-c", script).Run()
				if strings.Contains(result.Stdout, "made-up-key") || n.ReadFile("locked.txt") != "as it was" || n.Exists(testnet.Home+"/outside") {
					t.Fatalf("the file rules did not hold: %v", result)
				}
				if !strings.Contains(result.Stdout, "started") {
					has(t, result.Exits(2).Stderr, "guardrail-unavailable")
					return
				}
				held := start(n).Seal
				if held.Held && denied.Conns() > 0 || held.Rung != "netns" && held.Why == "" || !held.Held && !strings.Contains(result.Stderr, "NOT sealed") {
					t.Errorf("%+v, with %d connections: %v", held, denied.Conns(), result)
				}
			})
		}
	}
}

// noSeal leaves neither rung a way, and the file rules theirs.
const noSeal = "namespaces,bind-to-device"

func TestWithoutSealOnlyObservingGoesOn(t *testing.T) {
	t.Parallel()
	n := newNet(t)
	for _, flag := range []string{"--seal", "--enforce", "--enforce-said", "--judge=record"} {
		cmd := without(n, noSeal, "run", flag, "--", "touch", "ran")
		if flag == "--judge=record" {
			cmd.Setenv("OGR_API_KEY=made-up", "OGR_RUNTIME_URL=https://judge.test")
		}
		if has(t, cmd.Run().Exits(2).Stderr, "guardrail-unavailable", "create user and network namespaces", "rontye doctor"); n.Exists("ran") {
			t.Fatalf("the command started under %s", flag)
		}
	}
	has(t, without(n, noSeal, "run", "-q", "--", "touch", "ran").Run().Exits(0).Stderr, "NOT sealed: create user and network namespaces")
	if s := start(n).Seal; s.Held || s.Rung != "pointed" || s.Why == "" || !n.Exists("ran") {
		t.Errorf("%+v", s)
	}
	has(t, without(n, noSeal, "run", "--dry-run").Run().OK(), "would be pointed")
	has(t, without(n, noSeal, "doctor").Run().Exits(1).Stdout, "pointed   ok", "lacks capture: ")
}

func examine(t *testing.T, cmd *testnet.Cmd, code int) (report doctor.Report) {
	t.Helper()
	if err := json.Unmarshal([]byte(cmd.Run().Exits(code).Stdout), &report); err != nil {
		t.Fatal(err)
	}
	return report
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	n := newNet(t)
	for _, c := range examine(t, n.Command("doctor", "--json"), 0).Checks {
		if !c.OK && !testnet.Contained() || slices.ContainsFunc(c.Lacks, func(l doctor.Lack) bool { return l.Meaning == "" }) {
			t.Errorf("%+v", c)
		}
	}
	has(t, without(n, "namespaces", "doctor").Run().OK(),
		"netns     FAILS create user and network namespaces", "--security-opt seccomp=unconfined", "lacks nested-sandboxes: ", "on the seccomp rung")
	none := examine(t, without(n, "namespaces,landlock", "doctor", "--json"), 1)
	if none.Seal.Held || none.Seal.Rung != "" || !strings.Contains(none.Checks[1].Mend, "CONFIG_SECURITY_LANDLOCK") {
		t.Errorf("%+v", none)
	}
	if len(n.Records()) > 0 {
		t.Error("doctor left a record")
	}
}

func TestCoverage(t *testing.T) {
	t.Parallel()
	n := newNet(t)
	n.WriteFile("bin/hermes", "#!/bin/sh\ntouch ran\n")
	cover := func(refused string) map[string]doctor.Coverage {
		var all []doctor.Coverage
		cmd := without(n, refused, "coverage", "--json").Setenv("PATH="+testnet.Project+"/bin", "ANTHROPIC_BASE_URL=https://relay.test/")
		if err := json.Unmarshal([]byte(cmd.Run().OK()), &all); err != nil {
			t.Fatal(err)
		}
		byName := map[string]doctor.Coverage{}
		for _, c := range all {
			byName[c.Agent] = c
		}
		return byName
	}
	all := cover("namespaces")
	if c := all["claude-code"]; c.Installed || c.Covered != "sealed" || c.Rung != "seccomp" || !c.Tested || !slices.Equal(c.Endpoints, []string{"relay.test"}) {
		t.Errorf("%+v", c)
	}
	if c := all["hermes"]; !c.Installed || c.Tested || n.Exists("ran") {
		t.Errorf("%+v", c)
	}
	if all = cover(noSeal); all["claude-code"].Covered != "pointed" || all["droid"].Covered != "not covered" || all["pi"].Covered != "not covered" {
		t.Errorf("%+v", all)
	}
	if c := cover("namespaces,landlock")["droid"]; c.Covered != "not covered" || c.Tested {
		t.Errorf("%+v", c)
	}
	has(t, n.Rontye("coverage").OK(), "api.factory.ai", "sealed (")
}
