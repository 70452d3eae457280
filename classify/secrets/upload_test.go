package secrets

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/jsontree"
	"github.com/rontye/rontye/flow"
)

func at(host string) flow.Target {
	return flow.Target{Host: host, Port: 443, Method: http.MethodPost, Path: "/"}
}

func holding(value string) *Vault {
	v := New([]byte("key"))
	v.Add(Secret{Name: "KEY", Value: value, Hosts: Names("own.test")})
	return v
}

// pieces reads in pieces of the given sizes, in turn.
type pieces struct {
	data  []byte
	sizes []int
	turn  int
}

func (p *pieces) Read(b []byte) (int, error) {
	if len(p.data) == 0 {
		return 0, io.EOF
	}
	p.turn++
	n := copy(b[:min(len(b), p.sizes[p.turn%len(p.sizes)])], p.data)
	p.data = p.data[n:]
	return n, nil
}

func send(v *Vault, to flow.Target, encoding string, body []byte, sizes ...int) ([]byte, *Leak, error) {
	r := &http.Request{Header: http.Header{"Content-Encoding": {encoding}}, ContentLength: int64(len(body)), Body: io.NopCloser(&pieces{data: body, sizes: append(sizes, 1<<20)[:max(1, len(sizes))]})}
	v.To(to, nil).Scan(r)
	out, err := io.ReadAll(r.Body)
	if leak, ok := errors.AsType[*Leak](err); ok {
		return out, leak, nil
	}
	return out, nil, err
}

func wrap(s, between string) string {
	var lines []string
	for line := range slices.Chunk([]byte(s), 19) {
		lines = append(lines, string(line))
	}
	return strings.Join(lines, between)
}

func spellings() map[string]func(string) string {
	std := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	hexed := func(s string) string { return hex.EncodeToString([]byte(s)) }
	each := func(format string) func(string) string {
		return func(s string) (out string) {
			for _, c := range []byte(s) {
				out += fmt.Sprintf(format, c)
			}
			return out
		}
	}
	return map[string]func(string) string{
		"plain": func(s string) string { return s }, "query": url.QueryEscape, "percent": each("%%%02x"),
		"json": jsontree.Escape, "json units": each(`\u%04X`), "hex": hexed, "HEX": each("%02X"), "base64": std,
		"base64url":       func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) },
		"wrapped hex":     func(s string) string { return wrap(hexed(s), "\n") },
		"wrapped":         func(s string) string { return wrap(std(s), "\r\n") },
		"wrapped in json": func(s string) string { return wrap(std(s), `\n`) },
		"base64 in query": func(s string) string { return url.QueryEscape(wrap(std(s), "\n")) },
	}
}

func TestNoByteOfASecretGoes(t *testing.T) {
	for name, spell := range spellings() {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			secret := "Zq7" + rapid.StringMatching(`[ -~]{0,30}`).Draw(t, "middle") + made(1, 6)
			if !Strong(secret) {
				t.Skip()
			}
			before := rapid.StringMatching(`[a-z %\\\n]{0,90}`).Draw(t, "before")
			sizes := rapid.SliceOfN(rapid.IntRange(1, 50), 1, 5).Draw(t, "sizes")
			v, body := holding(secret), []byte(spell(before+secret+"after"))
			out, leak, err := send(v, at("other.test"), "", body, sizes...)
			// A base64 character at the edge holds a few bits of both.
			if leak == nil || leak.Name != "KEY" || err != nil || len(out) > len(spell(before))+4*strings.Count(name, "base64")+2*strings.Count(name, "wrapped") {
				t.Fatalf("%q of %q went: %v, %v", out, body, leak, err)
			}
			if out, leak, err := send(v, at("own.test"), "", body, sizes...); !bytes.Equal(out, body) || leak != nil || err != nil {
				t.Fatalf("to its own host: %q, %v, %v", out, leak, err)
			}
		}))
	}
}

func FuzzScan(f *testing.F) {
	secret := made(1, 12)
	f.Add([]byte("a%4"+secret[:5]+"\n\\u00"+secret), uint8(3))
	f.Add(compress("gzip", []byte("some text")), uint8(0))
	v := holding(secret)
	f.Fuzz(func(t *testing.T, body []byte, size uint8) {
		for _, encoding := range []string{"", "gzip"} {
			out, leak, err := send(v, at("other.test"), encoding, body, int(size)+1)
			if err != nil || !bytes.HasPrefix(body, out) || leak == nil && len(out) != len(body) || bytes.Contains(out, []byte(secret)) {
				t.Fatalf("%q, %v, %v", out, leak, err)
			}
		}
	})
}

func compress(encoding string, data []byte) []byte {
	var out bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&out)
	switch encoding {
	case "zstd":
		w, _ = zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1))
	case "br":
		w = brotli.NewWriterLevel(&out, 1)
	}
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func TestCompressed(t *testing.T) {
	secret, filler := made(1, 30), []byte(hex.EncodeToString(noise(2, 700<<10)))
	v := holding(secret)
	for _, encoding := range []string{"gzip", "zstd", "br"} {
		clean := compress(encoding, filler)
		for _, body := range [][]byte{clean, clean[:len(clean)/2], filler} {
			if out, leak, err := send(v, at("other.test"), encoding, body, 5000); !bytes.Equal(out, body) || leak != nil || err != nil {
				t.Errorf("%s: %d of %d bytes, %v, %v", encoding, len(out), len(body), leak, err)
			}
		}
		out, leak, _ := send(v, at("other.test"), encoding, compress(encoding, slices.Concat(filler, []byte(secret), filler)), 5000)
		r := classify.Decoder(http.Header{"Content-Encoding": {encoding}})(bytes.NewReader(out))
		if leak == nil {
			t.Fatalf("%s: no leak", encoding)
		}
		if got, _ := io.ReadAll(r); len(got) == 0 || len(got) > len(filler) {
			t.Errorf("%s: %d bytes went, and the secret starts at %d", encoding, len(got), len(filler))
		}
	}
}

func TestDialogueGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secret := made(1, 30)
		pr, pw := io.Pipe()
		r := &http.Request{ContentLength: -1, Body: pr}
		holding(secret).To(at("other.test"), nil).Scan(r)
		for _, message := range []string{"hello\n", "100%", " ends in " + secret[:2]} {
			go func() { _, _ = io.WriteString(pw, message) }()
			got := make([]byte, len(message))
			if _, err := io.ReadFull(r.Body, got); err != nil || string(got) != message {
				t.Fatalf("%q, %v", got, err)
			}
		}
		go func() { _, _ = io.WriteString(pw, secret[2:]) }()
		if rest, err := io.ReadAll(r.Body); len(rest) > 0 || err == nil {
			t.Fatalf("then %q went, %v", rest, err)
		}
	})
}

func TestCheck(t *testing.T) {
	secret := made(1, 30)
	v := holding(secret)
	for where, edit := range map[string]func(*http.Request, *flow.Target){
		"URL":       func(r *http.Request, _ *flow.Target) { r.RequestURI += "?q=" + hex.EncodeToString([]byte(secret)) },
		"header":    func(r *http.Request, _ *flow.Target) { r.SetBasicAuth("user", secret) },
		"host name": func(_ *http.Request, to *flow.Target) { to.Host = strings.ToLower(secret[:9]+"."+secret[9:]) + ".test" },
	} {
		r, to := httptest.NewRequest(http.MethodGet, "/", nil), at("other.test")
		if leak := v.To(to, nil).Check(r); leak != nil {
			t.Fatal(leak)
		}
		edit(r, &to)
		if leak := v.To(to, func() bool { return true }).Check(r); leak == nil || leak.Where != where {
			t.Errorf("%s: %v", where, leak)
		}
	}
}

func TestWhatCountsAsKnown(t *testing.T) {
	v, token, key := New(nil), "ghp_"+made(1, 36), madeKey(2, 1190)
	blocked := func(to flow.Target, body string) bool {
		_, leak, _ := send(v, to, "", []byte(body))
		return leak != nil
	}
	push := flow.Target{Host: "git.test", Port: 443, Path: "/a.git/git-receive-pack"}
	if blocked(at("other.test"), token+key) {
		t.Error("blocked what the run is not known to hold")
	}
	seen := masked(v, token+"\n"+key)
	if !blocked(at("other.test"), token) || !blocked(at("other.test"), base64.StdEncoding.EncodeToString([]byte(key))) {
		t.Error("what was masked went out")
	}
	if blocked(at("api.github.com"), token) || blocked(push, key) || blocked(at("other.test"), key[:200]) {
		t.Error("blocked a token's issuer, a push, or a key's public half")
	}
	v.Restore(seen)
	if !blocked(push, token) || !blocked(at("other.test"), key[:200]) {
		t.Error("what was restored went out")
	}
}

func TestIssuedToken(t *testing.T) {
	v, token := New(nil), made(1, 40)
	body := compress("gzip", []byte(`{"access_token":"`+token+`"}`))
	r := &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: io.NopCloser(bytes.NewReader(body)),
		Header: http.Header{"Content-Type": {"application/json"}, "Content-Encoding": {"gzip"}}}
	v.Learn(flow.Target{Host: "login.test", Method: http.MethodPost, Path: "/oauth/token"}, r)
	if got, _ := io.ReadAll(r.Body); !bytes.Equal(got, body) {
		t.Error("the reply changed")
	}
	if leak := v.To(at("other.test"), nil).Message([]byte(token)); leak == nil || !leak.Issued {
		t.Errorf("to an undeclared host: %v", leak)
	}
	if v.To(at("other.test"), func() bool { return true }).Message([]byte(token)) != nil || v.To(at("login.test"), nil).Message([]byte(token)) != nil {
		t.Error("blocked towards a declared host or its issuer")
	}
}

func TestStandIns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		is := rapid.SampledFrom(append(slices.Clone(issuers()), issuer{})).Draw(t, "issuer")
		value := is.prefix + rapid.StringMatching(`[0-9]{8,12}|[0-9a-f]{32}|[A-Za-z0-9+/]{8,90}={0,2}|[A-Z0-9]{16}`).Draw(t, "body")
		v, s := New([]byte("key")), Secret{Name: "KEY", Value: value, Hosts: Names("own.test")}
		standIn := v.StandIn(s)
		if len(standIn) != len(value) || standIn == value || !strings.HasPrefix(standIn, is.prefix) || v.StandIn(s) != standIn {
			t.Fatalf("%q for %q", standIn, value)
		}
		if text := "a://u:" + standIn + "@a.test " + standIn; masked(v, text) != text || v.To(at("other.test"), nil).Message([]byte(text)) != nil {
			t.Fatalf("%q was masked or blocked", standIn)
		}
		header := func(key string) http.Header {
			return http.Header{
				"Authorization": {"Bearer " + key, "Basic " + base64.StdEncoding.EncodeToString([]byte("u:"+key))}, "X-Api-Key": {key},
				"User-Agent": {standIn}, "Idempotency-Key": {standIn},
			}
		}
		for to, want := range map[flow.Target]string{at("own.test"): value, at("other.test"): standIn, {Host: "own.test", Port: 80}: standIn} {
			h := header(standIn)
			if stray := v.Swap(to, h).Stray; fmt.Sprint(h) != fmt.Sprint(header(want)) || slices.Equal(stray, []string{"KEY"}) != (want == standIn) {
				t.Fatalf("%v: %v, stray %q", to, h, stray)
			}
		}
	})
}

func TestEchoIsHidden(t *testing.T) {
	v, secret := New(nil), made(1, 30)
	standIn := v.StandIn(Secret{Name: "KEY", Value: secret, Hosts: Names("own.test")})
	swapped := v.Swap(at("own.test"), http.Header{"X-Api-Key": {standIn}})
	text := "bad key " + secret[:5] + secret + secret + " " + secret[:9]
	for size := 1; size <= len(text); size++ {
		for encoding, body := range map[string][]byte{"": []byte(text), "gzip": compress("gzip", []byte(text))} {
			r := &http.Response{Header: http.Header{"Content-Encoding": {encoding}, "X-Seen": {secret}}, Body: io.NopCloser(&pieces{data: body, sizes: []int{size}})}
			swapped.Hide(r)
			var reader io.Reader = r.Body
			if size%2 == 0 {
				reader = iotest.HalfReader(reader)
			}
			if got, err := io.ReadAll(reader); err != nil || string(got) != strings.ReplaceAll(text, secret, standIn) || r.Header.Get("X-Seen") != standIn {
				t.Fatalf("%q in pieces of %d: %q, %v", encoding, size, got, err)
			}
		}
	}
}
