//go:build linux

// Package system tests the system-wide gateway. The machine that it takes over is
// always the host side of a test network.
package system

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/scripted"
	"github.com/rontye/rontye/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m, testnet.Helpers{"agent": agent, "hold": hold}) }

const (
	home       = "/run/gateway"
	configFile = "/tmp/gateway.toml"
	bundle     = "/tmp/bundle.pem"
	intercept  = `gateway.intercept = ["model.test"]` + "\n"
)

// machine is a test network with an allowed host, get.test, and another, drop.test.
type machine struct {
	*testnet.Net
	t         *testing.T
	get, drop *testnet.Origin
}

func newMachine(t *testing.T, config string) *machine {
	t.Parallel()
	testnet.Need(t, "bash", "curl", "dig", "ip", "nft", "nsenter")
	if testnet.Contained() {
		t.Skip("a contained host has no root")
	}
	m := &machine{Net: testnet.New(t), t: t}
	m.Install()
	// Nothing here may ever touch the rules, routes or roots of the real machine.
	for _, kind := range []string{"net", "mnt"} {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		if theirs := strings.TrimSpace(m.root("readlink", "/proc/self/ns/"+kind).Run().OK()); err != nil || theirs == "" || theirs == ours {
			t.Fatalf("commands would run in this machine's own %s namespace (%v)", kind, err)
		}
	}
	m.get, m.drop = m.Origin("get.test").Web(testnet.Text("got\n")), m.Origin("drop.test").Web(testnet.Text("taken\n"))
	m.WriteFile(configFile, config)
	return m
}

func (m *machine) root(args ...string) *testnet.Cmd {
	c := m.Host.Command(args...).Setenv("RONTYE_HOME=" + home)
	c.Privileged, c.Dir, c.Timeout = true, "/", 5*time.Minute
	return c
}

func (m *machine) sudo(script string) string {
	m.t.Helper()
	return m.root("sh", "-ec", script).Run().OK()
}

func (m *machine) command(flags ...string) *testnet.Cmd {
	return m.root(append([]string{"rontye", "gateway", "--config", configFile}, flags...)...)
}

func (m *machine) gateway(flags ...string) *testnet.Cmd {
	m.t.Helper()
	return m.command(flags...).Start().WaitOutput("gateway up")
}

func stop(gateway *testnet.Cmd) {
	gateway.Signal(syscall.SIGTERM)
	gateway.Wait().OK()
}

func (m *machine) reload(gateway *testnet.Cmd, config string) {
	m.t.Helper()
	before := gateway.Stderr()
	m.WriteFile(configFile, config)
	gateway.Signal(syscall.SIGHUP)
	m.Eventually("the reload", func() bool { return gateway.Stderr() != before })
}

// network is all that a gateway changes.
func (m *machine) network() string {
	return m.sudo("nft list ruleset; for f in -4 -6; do ip $f rule; ip $f route show table all | grep 29295 || true; done")
}

// addClients makes the namespaces c1 to cN behind the bridge br0, with a way to
// the world that needs no gateway. cI is 203.0.113.I and 2001:db8:9::I.
func (m *machine) addClients(count int) {
	m.t.Helper()
	m.sudo(fmt.Sprintf(`echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
		echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
		printf '%%s\n' 'link add br0 up address 02:00:00:00:00:09 type bridge mcast_snooping 0' 'addr add 203.0.113.254/24 dev br0' 'addr add 2001:db8:9::254/64 dev br0 nodad' | ip -batch -
		for i in $(seq %d); do
			printf '%%s\n' "netns add c$i" "link add v$i up master br0 type veth peer eth0 netns c$i" | ip -batch -
			printf '%%s\n' 'link set lo up' 'link set eth0 up' "addr add 203.0.113.$i/24 dev eth0" "addr add 2001:db8:9::$i/64 dev eth0 nodad" \
				'route add default via 203.0.113.254' 'route add ::/0 via 2001:db8:9::254' | nsenter --net=/run/netns/c$i ip -batch -
		done`, count))
	back := m.World.Command("sh", "-ec", "ip route add 203.0.113.0/24 via "+testnet.HostV4+"; ip route add 2001:db8:9::/64 via "+testnet.HostV6)
	back.Privileged = true
	back.Run().OK()
}

func (m *machine) inClient(i int, args ...string) *testnet.Cmd {
	return m.root(append([]string{"nsenter", fmt.Sprint("--net=/run/netns/c", i)}, args...)...)
}

// serveModel answers the prompt TASK-i with the i-th command, counted from 1.
func (m *machine) serveModel(commands ...string) {
	script := scripted.Script{}
	for i, c := range commands {
		script[task(i+1)] = []scripted.Turn{scripted.Do(scripted.Shell(c))}
	}
	m.Origin("model.test").Web(scripted.New(script))
	m.WriteFile(bundle, m.ReadFile(testnet.CAFile)+m.sudo("rontye ca export"))
}

func task(i int) string { return fmt.Sprintf("TASK-%03d", i) }

func agentArgs(i int) []string {
	return append([]string{"env", "SSL_CERT_FILE=" + bundle}, testnet.Helper("agent", task(i))...)
}

// agent asks the model once, and runs its call.
func agent(args []string) error {
	request := fmt.Sprintf(`{"model":"m1","tools":[{"type":"function","function":{"name":"bash"}}],"messages":[{"role":"user","content":%q}]}`, args[0])
	resp, err := http.Post("https://model.test/v1/chat/completions", "application/json", strings.NewReader(request))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	command := gjson.Get(gjson.GetBytes(reply, "choices.0.message.tool_calls.0.function.arguments").Str, "command").Str
	if err != nil || command == "" {
		return fmt.Errorf("no call in %q (%w)", reply, err)
	}
	out, _ := exec.Command("bash", "-c", command).CombinedOutput()
	_, err = os.Stdout.Write(out)
	return err
}

func (m *machine) records() []string {
	names, _ := filepath.Glob(m.Path(home + "/runs/*.ndjson"))
	return names
}

// recorded is the text of all the gateway's records.
func (m *machine) recorded() (all []byte) {
	for _, name := range m.records() {
		text, _ := os.ReadFile(name) // it may have been pruned
		all = append(all, text[:bytes.LastIndexByte(text, '\n')+1]...)
	}
	return all
}

func events[E flow.Event](m *machine) (all []E) {
	for line := range bytes.Lines(m.recorded()) {
		var e E
		if gjson.GetBytes(line, "type").Str == e.Type() && json.Unmarshal(line, &e) == nil {
			all = append(all, e)
		}
	}
	return all
}

// want is for the record of a gateway that has stopped.
func want[E flow.Event](m *machine, what string, match func(E) bool) {
	m.t.Helper()
	if !slices.ContainsFunc(events[E](m), match) {
		m.t.Errorf("the record has no %s:\n%s", what, m.recorded())
	}
}

// findings gives the last form of each, by id.
func (m *machine) findings() map[string]flow.Finding {
	all := map[string]flow.Finding{}
	for _, f := range events[flow.Finding](m) {
		all[f.ID] = f
	}
	return all
}

func (m *machine) has(text string, parts ...string) {
	m.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			m.t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
