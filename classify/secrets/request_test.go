package secrets

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func escapedText() *rapid.Generator[string] {
	pieces := rapid.SampledFrom([]string{`\n`, `\r`, `\\`, `\"`, `\b`, `\u0041`, `\u00`, `\`, "%", "%5C", "%4", "n", "é", "plain text of some length "})
	return rapid.Map(rapid.SliceOfN(pieces, 40, 200), func(p []string) string { return strings.Join(p, "") })
}

func TestBothReadingsOfAViewAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		src := []byte(escapedText().Draw(t, "text"))
		quick, mapped := view{}, view{mapped: true}
		quick.read(src)
		mapped.read(src)
		if string(quick.text) != string(mapped.text) || quick.used != mapped.used {
			t.Fatalf("%q, want %q", quick.text, mapped.text)
		}
	})
}

func TestHistoryHidesNothing(t *testing.T) {
	for _, secret := range []string{made(1, 30), made(1, 9) + `","x` + made(2, 9)} {
		rapid.Check(t, func(rt *rapid.T) {
			spelled := rapid.SampledFrom([]string{secret, url.QueryEscape(secret), base64.StdEncoding.EncodeToString([]byte(secret))}).Draw(rt, "spelling")
			texts := rapid.SliceOfN(rapid.StringN(0, 300, -1), 1, 4).Draw(rt, "history")
			v := holding(made(3, 30))
			up := v.To(at("other.test"), nil)
			texts = append(texts, texts[0]+" "+spelled+" "+texts[0])
			// It is cleared, and then the value becomes a secret.
			if r := chat(t, texts...); v.Mask(r) != nil || up.Request(r) != nil {
				rt.Fatal("refused a clean request")
			}
			v.Add(Secret{Name: "LATE", Value: secret})
			for range 2 {
				r := chat(t, texts...)
				if up.Request(r) == nil {
					rt.Fatal("not found")
				}
				if v.Mask(r) != nil || spelled == secret && strings.Contains(string(r.JSON()), secret[:9]) {
					rt.Fatal("not masked")
				}
			}
		})
	}
}

func TestFilesCannotFillTheVault(t *testing.T) {
	v := New(nil)
	for i := range MaxFiled + 100 {
		value := fmt.Sprint(made(1, 20), i)
		if standIn := v.StandIn(Secret{Name: "KEY", Value: value, Source: ".env"}); standIn == value || len(standIn) != len(value) {
			t.Fatalf("%q for %q", standIn, value)
		}
		v.Add(Secret{Value: "login" + value, Source: "auth.json"})
	}
	if len(v.standIns) != MaxFiled || len(v.entries) != 2*MaxFiled {
		t.Errorf("%d stand-ins, %d values", len(v.standIns), len(v.entries))
	}
}
