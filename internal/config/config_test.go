package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const everyKey = `mode = "enforce"
[network]
allow = ["api.test"]
deny = ["paste.test"]
passthrough = ["pinned.test"]
quic = "terminate"
publish = [3000, "8080:80"]
[files]
deny_read = ["~/private/clés"]
allow_read = [".env.test"]
allow_write = ["../sibling"]
allow_sockets = ["/run/x.sock"]
[said]
enforce = true
expect = ["mcp.test"]
[[tools.deny]]
name = "*"
match = 'git\s+push'
reason = "no pushes"
[secrets]
mask = false
bind = { DEPLOY_TOKEN = ["deploy.test"] }
[guardrail]
judge = "record"
listen = "127.0.0.1:4180"
upstream = { droid = "https://relay.test/v1" }
codec = { droid = "openai.chat" }
[gateway]
intercept = ["*"]
metrics = "127.0.0.1:9464"
`

// home makes a home folder that holds the files and app/sub, and enters the latter.
func home(t *testing.T, files map[string]string) string {
	dir := filepath.Join(ResolveLinks(t.TempDir()), "zoë's home")
	t.Setenv("HOME", dir)
	t.Setenv("USERPROFILE", dir)
	t.Setenv("RONTYE_HOME", "")
	files["app/sub/main.go"] = ""
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(filepath.Join(dir, "app", "sub"))
	return dir
}

func load(t *testing.T, f Flags) *Config {
	t.Helper()
	c, err := Load(f)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestUntrustedOnlyTightens(t *testing.T) {
	dir := home(t, map[string]string{"app/rontye.toml": everyKey})
	c := load(t, Flags{})
	want := newConfig(c.Places)
	want.Enforce, want.EnforceSaid, want.DenyRead = true, true, []string{filepath.Join(dir, "private", "clés")}
	want.Rules, want.DenyTools, want.Files, want.LeftOut = c.Rules[:1], c.DenyTools[:1], c.Files, c.LeftOut
	equal(t, c, want)
	equal(t, c.Rules[0].String(), "paste.test")
	equal(t, strings.Join(c.LeftOut[0].Keys, " "), "network.allow network.passthrough network.quic network.publish "+
		"files.allow_read files.allow_write files.allow_sockets said.expect secrets.mask secrets.bind "+
		"guardrail.judge guardrail.listen guardrail.upstream guardrail.codec gateway.intercept gateway.metrics")

	if _, err := c.Trust(c.Files[0]); err != nil {
		t.Fatal(err)
	}
	c = load(t, Flags{AllowWrite: []string{"out"}})
	equal(t, c.LeftOut, nil)
	equal(t, c.Root, filepath.Join(dir, "app"))
	equal(t, c.AllowWrite, []string{filepath.Join(dir, "sibling"), filepath.Join(dir, "app", "sub", "out")})
	equal(t, c.Publish, []Publish{{3000, 3000}, {8080, 80}})
	equal(t, c.Bind["DEPLOY_TOKEN"][0].String(), "deploy.test")
	equal(t, []bool{c.Mask, c.TerminateQUIC}, []bool{false, true})
}

func TestUntrustedCannotUndoTheUser(t *testing.T) {
	home(t, map[string]string{
		".rontye/config.toml": "mode = 'enforce'\nsaid.enforce = true\nguardrail.judge = 'off'",
		"app/rontye.toml":     "network.deny = ['a.test']",
		"app/sub/rontye.toml": "mode = 'observe'\nsaid.enforce = false\nguardrail.judge = 'enforce'",
	})
	c := load(t, Flags{})
	equal(t, []bool{c.Enforce, c.EnforceSaid, c.Judge == "off", len(c.Rules) == 1}, []bool{true, true, true, true})
}

func TestRootIsNeverTheHomeFolder(t *testing.T) {
	dir := home(t, map[string]string{".git/HEAD": ""})
	equal(t, load(t, Flags{}).Root, filepath.Join(dir, "app", "sub"))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean, err := parseFile("f", []byte(everyKey))
	if err != nil {
		t.Fatal(err)
	}
	crlf := strings.ReplaceAll(everyKey, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for _, text := range []string{crlf, "\ufeff" + crlf, utf16} {
		f, err := parseFile("f", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		equal(t, f.settings, clean.settings)
	}
}

func parseAndAdd(text string) error {
	f, err := parseFile("f", []byte(text))
	if err != nil {
		return err
	}
	return newConfig(Places{UserHome: "/h"}).add(f, "/p", false)
}

func TestErrors(t *testing.T) {
	for text, want := range map[string]string{
		"\n[network]\nalow = []":                           "f:3: unknown key network.alow; the nearest is network.allow",
		"[files]\n\nmode = 'enforce'":                      "f:3: unknown key files.mode; the nearest is mode",
		"Mode = 'enforce'":                                 "f:1: unknown key Mode; the nearest is mode",
		"[[tools.deny]]\nname = 'a'\nmach = 'b'":           "f:3: unknown key tools.deny.mach; the nearest is tools.deny.match",
		"[network]\nallow = [\n 'a.test',\n 'b..test',\n]": `f:4: network.allow: "b..test"`,
		"\nmode = 'strict'":                                `f:2: mode: "strict" is not one of observe, enforce`,
		"[network]\nallow = 'a.test'":                      "f:2: network.allow",
		"network.publish = [70000]":                        "f:1: \"70000\" is not PORT",
		"[[tools.deny]]\nmatch = '('":                      "f:2: tools.deny: error parsing regexp",
		"files.allow_write = ['*.pem']":                    "paths, not patterns",
		"files.deny_read = ['$HOME/x']":                    "only ~/ is expanded",
		"\nfiles.deny_read = ['cl\xe9s']":                  "f:2: this is not UTF-8",
		"secrets.bind = ['a.test']":                        "f:1: secrets.bind must be a table",
		"a = " + strings.Repeat("[", 1e5):                  "f:1: nested",
	} {
		if err := parseAndAdd(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q:\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(everyKey)
	f.Fuzz(func(t *testing.T, text string) {
		if err := parseAndAdd(text); err != nil && !strings.HasPrefix(err.Error(), "f:") {
			t.Fatalf("the error does not name the file: %v", err)
		}
	})
}
