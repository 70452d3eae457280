//go:build linux

package system

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

// systemd itself cannot run here, so this gives the gateway what the unit would.
func TestWithTheUnitsCapabilities(t *testing.T) {
	m := newMachine(t, enforce)
	testnet.Need(t, "setpriv")
	if os.Getuid() != 0 {
		t.Skip("only root can set a bounding set")
	}
	unit, err := os.ReadFile("../../packaging/rontye-gateway.service")
	if err != nil {
		t.Fatal(err)
	}
	names := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)$`).FindSubmatch(unit)[1]
	set := "-all" + strings.ToLower(strings.ReplaceAll(" "+string(names), " CAP_", ",+"))
	systemd := m.Host.ListenPacket("unixgram", "@notify")
	gateway := m.root("setpriv", "--bounding-set", set, "--no-new-privs", "rontye", "gateway", "--config", configFile).Setenv("NOTIFY_SOCKET=@notify").Start()
	buf := make([]byte, 64)
	_ = systemd.SetReadDeadline(time.Now().Add(30 * time.Second))
	if n, _, err := systemd.ReadFrom(buf); string(buf[:n]) != "READY=1" {
		t.Fatalf("got %q (%v): %s", buf[:n], err, gateway.Stderr())
	}
	m.Host.Sh("curl -fsS https://get.test/ && ! curl -fsS https://drop.test/").OK()
	stop(gateway)
	want(m, "flow by curl", func(c flow.Connect) bool { return c.Exe == "curl" && c.User == "dev" })
}
