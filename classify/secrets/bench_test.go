package secrets

import (
	"bytes"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"

	"github.com/rontye/rontye/classify"
)

func stocked() *Vault {
	v := New(nil)
	for i := range byte(20) {
		v.StandIn(Secret{Name: "KEY", Value: made(i, 16+4*int(i))})
	}
	return v
}

func source(b *testing.B, size int) []byte {
	text, err := os.ReadFile("scan.go")
	if err != nil {
		b.Fatal(err)
	}
	return bytes.Repeat(text, size/len(text)+1)[:size]
}

func BenchmarkRequest400KiB(b *testing.B) {
	var texts []string
	for text := range slices.Chunk(source(b, 350<<10), 2000) {
		texts = append(texts, string(text))
	}
	v, clean, secret := stocked(), chat(b, texts...).JSON(), chat(b, append(texts, made(3, 28))...).JSON()
	for _, c := range []struct {
		name string
		body []byte
		mask bool
	}{{"read", clean, false}, {"read+mask", clean, true}, {"read+mask a secret", secret, true}} {
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(int64(len(c.body)))
			for b.Loop() {
				r, err := classify.ReadRequest(classify.Endpoint{Protocol: classify.OpenAIChat}, nil, c.body)
				if err != nil || c.mask && v.Mask(r) != nil {
					b.Fatal("refused")
				}
			}
		})
	}
}

func BenchmarkScan(b *testing.B) {
	const size = 16 << 20
	v, buf := stocked(), make([]byte, 64<<10)
	for name, body := range map[string][]byte{"binary": noise(99, size), "source": source(b, size), "base64": base64.StdEncoding.AppendEncode(nil, noise(99, size))} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				r := &http.Request{ContentLength: size, Body: io.NopCloser(bytes.NewReader(body))}
				v.To(at("other.test"), nil).Scan(r)
				if _, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r.Body, buf); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkSmall(b *testing.B) {
	v, r := stocked(), httptest.NewRequest(http.MethodGet, "/v1/things?page=2", nil)
	r.Header = http.Header{"User-Agent": {"client/1.0 (linux)"}, "Accept": {"application/json"}, "Accept-Encoding": {"gzip"}}
	b.Run("check+swap", func(b *testing.B) {
		for b.Loop() {
			_ = v.To(at("api.example.test"), nil).Check(r)
			v.Swap(at("api.example.test"), r.Header)
		}
	})
	b.Run("scrub", func(b *testing.B) {
		for b.Loop() {
			v.Scrub("api.example.test")
		}
	})
}
