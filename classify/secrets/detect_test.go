package secrets

import (
	"encoding/base64"
	"encoding/pem"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// made is a made-up run of letters and digits.
func made(seed byte, n int) string {
	return strings.NewReplacer("+", "a", "/", "7").Replace(base64.StdEncoding.EncodeToString(noise(seed, n)))[:n]
}

func madeKey(seed byte, size int) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: noise(seed, size)}))
}

func found(text string) (all []string) {
	for _, h := range Detect([]byte(text)) {
		all = append(all, text[h.Start:h.End])
	}
	return all
}

func TestEveryIssuer(t *testing.T) {
	for _, is := range issuers() {
		token := is.prefix + strings.Repeat("1A2B3C4D5E", 10)[:is.min]
		if is.kind == kindJWT {
			token += ".eyJ" + made(1, 20) + "." + made(2, 20)
		}
		for _, around := range []string{"@", `key = "@".`, `one\n@\n`, "Bearer%20@"} {
			text := strings.Replace(around, "@", token, 1)
			if got := found(text); !slices.Equal(got, []string{token}) {
				t.Errorf("%q: found %q", text, got)
			}
		}
		if got := found("a" + token); got != nil {
			t.Errorf("inside a word: found %q", got)
		}
	}
}

func TestDetect(t *testing.T) {
	password, aws, id := made(1, 14), made(2, 40), "AKIA"+strings.ToUpper(made(3, 16))
	for text, want := range map[string]string{
		"postgres://app:" + password + "@db.test/x":                          password,
		"redis://:p@" + password + "@db.test:6379":                           "p@" + password,
		"aws_secret_access_key = " + aws:                                     aws,
		"id: " + id:                                                          id,
		"https://b.test/o?X-Amz-Credential=" + id + "%2F2027":                "",
		"postgres://postgres:postgres@localhost/x":                           "",
		"mysql://root:Password123@localhost/x":                               "",
		"https://user:${DB_PASSWORD}@db.test/":                               "",
		"https://a.test:8443/" + password + "@2x.png":                        "",
		"ssh://git@git.test:2222/a.git":                                      "",
		"AKIAIOSFODNN7EXAMPLE ghp_" + strings.Repeat("x", 36):                "",
		"sk-proj-this-is-the-name-of-a-css-class npm_config_registry":        "",
		"sha512-" + made(4, 86) + "==":                                       "",
		`"-----BEGIN PRIVATE KEY-----" + body + "-----END PRIVATE KEY-----"`: "",
	} {
		if got := strings.Join(found(text), " "); got != want {
			t.Errorf("%q: found %q, want %q", text, got, want)
		}
	}
}

func TestKeyAsAgentsShowIt(t *testing.T) {
	key := madeKey(1, 1190)
	lines := strings.Split(strings.TrimSpace(key), "\n")
	want := lines[1 : len(lines)-1]
	for _, between := range []string{"\n", "\r\n", `\n`, `\\n`, "\n    ", "\n  1234\t", "\n    12→", "\n+", "\nkeys/id.pem:12:", "\\n\" +\n\t\"", " "} {
		if got := found(strings.Join(lines, between)); !slices.Equal(got, want) {
			t.Errorf("lines joined by %q: found %d of %d: %q", between, len(got), len(want), got[max(0, len(got)-2):])
		}
	}
	if got := found(strings.Join(lines[:5], "\n")); !slices.Equal(got, want[:4]) {
		t.Errorf("the head of a key: found %q", got)
	}
}

func TestStandardLibrary(t *testing.T) {
	out, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil || testing.Short() {
		t.Skip("needs the Go source tree, and a few seconds")
	}
	root := filepath.Join(strings.TrimSpace(string(out)), "src") + string(filepath.Separator)
	var files, size, keyed int
	err = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() {
			return err
		}
		text, err := os.ReadFile(path)
		files, size = files+1, size+len(text)
		hits := Detect(text)
		keyed += min(len(hits), 1)
		for _, h := range hits {
			before := string(text[:h.Start])
			inBlock := strings.LastIndex(before, "PRIVATE KEY--") > strings.LastIndex(before, "--END ")+32
			if h.Kind != kindKey || !inBlock && strings.Contains(before, "--END ") {
				t.Errorf("%s: %s: %s", path, h.Kind, text[h.Start:h.End])
			}
		}
		return err
	})
	if err != nil || files < 1000 || keyed == 0 {
		t.Fatalf("read %d files, %d with keys: %v", files, keyed, err)
	}
	t.Logf("%d files, %d MB, %d with private keys", files, size/1e6, keyed)
}

func FuzzMask(f *testing.F) {
	f.Add(madeKey(1, 100))
	f.Add("a://b:" + made(1, 12) + "@c ghp_" + made(2, 36) + ` %41\u0041`)
	f.Fuzz(func(t *testing.T, text string) {
		v := New([]byte("key"))
		if got := v.Restore(masked(v, text)); got != text {
			t.Fatalf("restored %q", got)
		}
		v.Scrub(text)
	})
}
