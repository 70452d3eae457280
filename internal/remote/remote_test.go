package remote

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rontye/rontye/internal/config"
)

func TestQuoteKeepsEveryByte(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		word := string(rapid.SliceOf(rapid.OneOf(rapid.ByteMin(1), rapid.SampledFrom([]byte("'\\$`\"\n")))).Draw(t, "word"))
		if out, err := exec.Command("sh", "-c", "printf %s "+quote(word)).Output(); err != nil || string(out) != word {
			t.Fatalf("got %q, %v", out, err)
		}
	})
}

// A field that Config gains must be sent, or be known to stay.
func TestEverySettingIsAccountedFor(t *testing.T) {
	known := strings.Fields(`Enforce Rules TerminateQUIC Publish DenyRead AllowRead AllowWrite AllowSockets SSHAgent EnforceSaid Expect
		DenyTools Mask Bind Judge Listen Upstream Codec  Places Intercept Metrics Files LeftOut`)
	for field := range reflect.TypeFor[config.Config]().Fields() {
		if !slices.Contains(known, field.Name) {
			t.Errorf("NewPolicy does not know Config.%s", field.Name)
		}
	}
}

func TestSettingsArriveTheSame(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("RONTYE_HOME", dir)
	send := func(text string) *Request {
		path := filepath.Join(dir, "settings.toml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		cfg, err := config.Load(config.Flags{Dir: dir, File: path})
		if err != nil {
			t.Fatal(err)
		}
		r, err := NewPolicy(cfg).request(nil)
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	first := send(`network = { passthrough = ["pinned.test:8443"], quic = "terminate" }
		said.expect = ["*.mcp.test"]
		tools.deny = [{ match = 'git\s+"push', reason = "no" }]
		secrets = { mask = false, bind = { TOKEN = ["deploy.test"] } }
		guardrail = { listen = "127.0.0.1:4180", upstream = { droid = "https://relay.test/v1" }, codec = { droid = "openai.chat" } }`)
	for _, key := range Keys() {
		if _, name, _ := strings.Cut(key, "."); !strings.Contains(first.Settings, name) {
			t.Errorf("%s is missing from:\n%s", key, first.Settings)
		}
	}
	if second := send(first.Settings); second.Settings != first.Settings {
		t.Errorf("sent:\n%s\nread as:\n%s", first.Settings, second.Settings)
	}
}
