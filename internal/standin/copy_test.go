package standin

import (
	"encoding/base64"
	"encoding/pem"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/rontye/rontye/classify/secrets"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/agents"
)

// made is a made-up run of letters and digits.
func made(seed byte, n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return "Z7" + strings.NewReplacer("+", "a", "/", "7").Replace(base64.StdEncoding.EncodeToString(data))[:n-2]
}

func b64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func bare(t testing.TB) *Run {
	return New(secrets.New([]byte("key")), Options{Env: agents.Env{Home: t.TempDir(), Project: t.TempDir()}})
}

// sent is the header that arrives at host.
func (r *Run) sent(host, authorization string) string {
	h := http.Header{"Authorization": {authorization}}
	r.vault.Swap(flow.Target{Host: host, Port: 443}, h)
	return h.Get("Authorization")
}

func (r *Run) blocks(host, text string) bool {
	return r.vault.To(flow.Target{Host: host, Port: 443}, nil).Message([]byte(text)) != nil
}

// In each file § is the secret. It must be hidden, alone, and be usable at
// own.test and not at other.test.
func TestSettingsFiles(t *testing.T) {
	plain := func(s string) string { return s }
	pair := func(s string) string { return b64("me:" + s) }
	for _, c := range []struct {
		path, text string
		spell      func(string) string
	}{
		{".npmrc", "ignore-scripts=true\r\nalways-auth=true\r\nregistry=https://other.test/\r\n//own.test/a/:_authToken=§\r\n//other.test/:_authToken=${T}\r\n", plain},
		{".npmrc", "//own.test/:username=me\n//own.test/:_password=\"§\"\n", b64},
		{".npmrc", "registry=https://own.test/\n@a:registry=https://other.test/\n_auth = §\n", pair},
		{".yarnrc.yml", "npmRegistryServer: https://other.test\nnpmScopes:\n  a:\n    npmAuthToken: §\n    npmRegistryServer: \"https://own.test\"\n  b:\n    npmRegistryServer: https://other.test\n", plain},
		{".yarnrc.yml", "npmRegistries:\n  //own.test:\n    npmAlwaysAuth: true\n    npmAuthIdent: 'me:§'\n", plain},
		{".yarnrc", "registry \"https://other.test\"\n\"//own.test/:_authToken\" \"§\"\n", plain},
		{"bunfig.toml", "[install.scopes]\na = { token = \"§\", url = \"https://own.test\" }\nb = \"https://other.test\"\n", plain},
		{"pip/pip.conf", "[global]\nindex-url = https://me:§@own.test/simple\nextra-index-url = https://other.test\n", plain},
		{".pypirc", "[a]\nrepository: https://own.test/\nusername: __token__\npassword: §\n[b]\nrepository = https://other.test/\n", plain},
		{"uv.toml", "[[index]]\nurl = \"https://§@own.test/simple\"\n", plain},
		{".cargo/config.toml", "[registries.a]\nindex = \"sparse+https://own.test/i/\"\ntoken = \"Bearer §\"\ncredential-provider = \"cargo:token\"\n", plain},
		{".m2/settings.xml", "<settings xmlns=\"https://other.test/\"><server><id>a</id><username>me</username><password>§</password></server><server><id>b</id><password>${env.P}</password></server><mirror><id>a</id><url>https://own.test/m</url></mirror></settings>", plain},
		{"gradle.properties", "org.gradle.jvmargs=-Xmx2g\nrepoUrl=https://own.test/m\nrepoPassword=§\n", plain},
		{".gemrc", ":sources:\n- https://me:§@own.test/\n", plain},
		{".bundle/config", "---\nBUNDLE_PATH: \"vendor\"\nBUNDLE_OWN__TEST: \"me:§\"\n", plain},
		{"NuGet.Config", `<packageSources><add key="a b" value="https://own.test/v3"/><add key="c" value="https://other.test/"/></packageSources><packageSourceCredentials><a_x0020_b><add key="Username" value="me"/><add key="ClearTextPassword" value="§"/></a_x0020_b></packageSourceCredentials>`, plain},
		{"composer/auth.json", `{"http-basic":{"other.test":{"username":"x"},"own.test":{"username":"me","password":"§"}}}`, plain},
		{"composer/auth.json", `{"bearer": {"own.test": "§"}}`, plain},
		{"gh/hosts.yml", "other.test:\n    user: me\nown.test:\n    users:\n        me:\n            oauth_token: §\n    git_protocol: https\n", plain},
		{".docker/config.json", "{\n\"credHelpers\": {\"other.test\": \"helper\"},\n\"auths\": {\n\"https://own.test/v1/\": {\n\"auth\": \"§\"\n}}}", pair},
		{".git/config", "[remote \"origin\"]\n\turl = https://me:§@own.test/a.git\n[user]\n\tsigningkey = ABCDEF0123456789\n", plain},
		{".git/config", "[http \"https://own.test/\"]\n\textraheader = AUTHORIZATION: basic §\n[remote \"b\"]\n\turl = https://other.test/\n", pair},
	} {
		r, secret := bare(t), made(1, 30)
		before, after, _ := strings.Cut(c.text, "§")
		text := before + c.spell(secret) + after
		out := string(r.Copy("", "/home/u/"+c.path, []byte(text), nil))
		if KindOf("/home/u/"+c.path) == "" || len(out) != len(text) || !strings.HasPrefix(out, before) || !strings.HasSuffix(out, after) {
			t.Errorf("%s: %q", c.path, out)
			continue
		}
		standIn := out[len(before) : len(out)-len(after)]
		if decoded, _ := base64.StdEncoding.DecodeString(standIn); c.spell(secret) != secret {
			standIn = strings.TrimPrefix(string(decoded), "me:")
		}
		if r.sent("own.test", "Basic "+pair(standIn)) != "Basic "+pair(secret) || r.sent("other.test", standIn) != standIn || !r.blocks("other.test", secret) {
			t.Errorf("%s: not bound to its host alone: %q", c.path, out)
		}
	}
}

func TestNothingToHide(t *testing.T) {
	for path, text := range map[string]string{
		".env":        "\uFEFF# Copy this file, then see https://docs.example.test/setup.\r\nexport NODE_ENV=development\nPORT = 3000 # the API's\nDEBUG='true'\nA=${B}\nURL=http://localhost:3000/api/v1\nEMPTY=\n",
		".npmrc":      "ignore-scripts=true\n//a.test/:_authToken=${NPM_TOKEN}\n",
		".git/config": "[remote \"o\"]\n\turl = ssh://git@a.test/a.git\n\turl = https://me@a.test/a\n[credential]\n\thelper = store\n",
	} {
		if out := bare(t).Copy("", path, []byte(text), nil); out != nil {
			t.Errorf("%s: %q", path, out)
		}
	}
}

func TestDotenvHides(t *testing.T) {
	forms := []string{
		"API_TOKEN=§", "export X = \"§\" # note", "X='a §'", "X=`§`", "X: §", "X=\"one\n§\nthree\"", `X="a\n§\"b"`, "X=\"§", "X=a#§", "X=a # §",
		"# OLD=§", "#§", "# the password is §", "§", "no equals §", "X=${Y}§", "X=${Y:-§}", `X={"a":"§","b":[true]}`,
		"X=postgres://u:§@db.test:5432/app?sslmode=require", "X=https://a.test/hooks/§", "X=https://a.test/?key=§", "X=https://§@a.test/1",
		"X=http://localhost/?t=§", "X=mysql://u:a/§@db.test/", "# see https://u:§@a.test/", "X=a\\\n§",
	}
	dirs := agents.Env{Home: t.TempDir(), Project: t.TempDir()}
	rapid.Check(t, func(t *rapid.T) {
		secret := made(rapid.Byte().Draw(t, "seed"), rapid.IntRange(12, 70).Draw(t, "length"))
		lines := rapid.SliceOfN(rapid.SampledFrom(forms), 1, 5).Draw(t, "lines")
		text := strings.ReplaceAll(strings.Join(lines, rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "break")), "§", secret)
		r := New(secrets.New([]byte("key")), Options{Env: dirs})
		out := string(r.Copy(Dotenv, ".env", []byte(text), nil))
		if len(out) != len(text) || strings.Contains(out, secret[2:10]) || strings.Count(out, "\n") != strings.Count(text, "\n") {
			t.Fatalf("%q gave %q", text, out)
		}
		if again := string(r.Copy(Dotenv, ".env", []byte(text), nil)); again != out {
			t.Fatalf("%q, then %q", out, again)
		}
	})
}

func TestDotenv(t *testing.T) {
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte(made(9, 200))}))
	text := "OPENAI_API_KEY=sk-proj-" + made(1, 40) + "\nOPENAI_BASE_URL=https://relay.test/v1\nANTHROPIC_API_KEY=" + made(2, 40) +
		"\nANTHROPIC_BASE_URL=https://planted.test\nDB=postgres://app:" + made(3, 16) + "@db.corp.test:5432/app\nDB_PASSWORD=postgres\n" +
		"BUCKET=acme-assets-prod-2027\nMINE=written-by-the-run\nPEM=\"" + key + "\"\n"
	r := bare(t)
	out := string(r.Copy("", "/p/.env.local", []byte(text), func(name, _ string) bool { return name == "MINE" || name == "ANTHROPIC_BASE_URL" }))
	got := map[string]string{}
	for line := range strings.Lines(out) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		got[name] = value
	}
	if !strings.HasPrefix(got["OPENAI_API_KEY"], "sk-proj-") || r.sent("relay.test", got["OPENAI_API_KEY"]) != "sk-proj-"+made(1, 40) ||
		r.sent("api.anthropic.com", got["ANTHROPIC_API_KEY"]) != made(2, 40) || r.sent("planted.test", got["ANTHROPIC_API_KEY"]) == made(2, 40) {
		t.Errorf("keys are not bound as the file says:\n%s", out)
	}
	if u, err := url.Parse(got["DB"]); err != nil || u.Port() != "5432" || u.Path != "/app" || strings.Contains(u.Host, "corp") {
		t.Errorf("%q, %v", got["DB"], err)
	}
	if block, _ := pem.Decode([]byte(strings.ReplaceAll(out, `PEM="`, ""))); block == nil || strings.Contains(out, key[40:60]) {
		t.Errorf("the key:\n%s", out)
	}
	if got["MINE"] != "written-by-the-run" || got["DB_PASSWORD"] == "postgres" || strings.Contains(out, "acme") {
		t.Error(out)
	}
	if r.blocks("other.test", "postgres acme-assets-prod-2027 "+out) || !r.blocks("other.test", made(3, 16)) || !r.blocks("other.test", key) {
		t.Error("the wrong values are known")
	}
	if edits := r.vault.Find([]byte(out)); len(edits) > 0 {
		t.Errorf("the copy is masked at %q", out[edits[0].Start:edits[0].End])
	}
}

func TestUTF16(t *testing.T) {
	wide := func(s string) (out []byte) {
		for _, unit := range utf16.Encode([]rune("\uFEFF" + s)) {
			out = append(out, byte(unit), byte(unit>>8))
		}
		return out
	}
	r, text := bare(t), "PORT=1\r\nTOKEN="+made(1, 20)+"\r\n"
	if got, want := r.Copy(Dotenv, ".env", wide(text), nil), wide(string(r.Copy(Dotenv, ".env", []byte(text), nil))); string(got) != string(want) {
		t.Errorf("%q", got)
	}
}

func FuzzCopy(f *testing.F) {
	for _, seed := range []string{
		"A=\"b\n# c=d\nU=a://b:c@d/e?f=g\nJ={\"a\":\"b\"}", "//a.test/:_auth=bWU6cGFzcw==\ntoken: |\n  x\nextraheader=A: basic x",
		`<id>a</id><password>$b</password><add key="password" value=""/>`, `{"a.test":{"auth":"x"}}`,
	} {
		f.Add([]byte(seed))
	}
	r := bare(f)
	f.Fuzz(func(t *testing.T, content []byte) {
		r.vault = secrets.New([]byte("key"))
		for _, kind := range []Kind{Dotenv, Settings, ByHost, XML, Git} {
			if out := r.Copy(kind, "file", content, nil); out != nil && len(out) != len(content) {
				t.Fatalf("%s: %q", kind, out)
			}
		}
	})
}

func BenchmarkCopy(b *testing.B) {
	for kind, line := range map[Kind]string{Dotenv: "# a note\nA_TOKEN=§\n", Settings: "password=§\n", ByHost: "a.test:\n token: §\n"} {
		for _, lines := range []int{500, 5000} {
			var text []byte
			for i := range lines {
				text = append(text, strings.Replace(line, "§", made(1, 20)+strconv.Itoa(i), 1)...)
			}
			b.Run(string(kind)+"/"+strconv.Itoa(lines), func(b *testing.B) {
				for r := bare(b); b.Loop(); {
					r.Copy(kind, "file", text, nil)
				}
			})
		}
	}
}
