package secrets

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/jsontree"
)

func masked(v *Vault, text string) string {
	return string(jsontree.Apply([]byte(text), v.Find([]byte(text))))
}

func chat(t testing.TB, texts ...string) *classify.Request {
	var turns []string
	for _, text := range texts {
		turns = append(turns, `{"role":"user","content":`+jsontree.Quote(text)+`}`)
	}
	r, err := classify.ReadRequest(classify.Endpoint{Protocol: classify.OpenAIChat}, nil, []byte(`{"stream":true,"messages":[`+strings.Join(turns, ", ")+`]}`))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestMaskRequest(t *testing.T) {
	password := made(1, 14)
	bodies := map[string]bool{}
	for _, key := range []string{"one", "one", "two"} {
		v := New([]byte(key))
		r := chat(t, "bare first: "+password, "then in db://u:"+password+"@db.test")
		if err := v.Mask(r); err != nil || strings.Contains(string(r.Wire()), password) {
			t.Fatalf("%s, %v", r.Wire(), err)
		}
		bodies[string(r.Wire())] = true
		clean := chat(t, "nothing here")
		if before := string(clean.Wire()); v.Mask(clean) != nil || string(clean.Wire()) != before {
			t.Error("a request with no secret changed")
		}
	}
	if len(bodies) != 2 {
		t.Errorf("%d spellings under two keys", len(bodies))
	}
}

// The model copies a masked file into a tool call that streams in pieces.
func TestEditRoundTrip(t *testing.T) {
	awkward := "line \"one\"\\\n" + made(3, 20)
	file := "k = ghp_" + made(1, 36) + "\n" + madeKey(2, 300) + awkward + "\nRONTYE_SECRET_0 R"
	rapid.Check(t, func(rt *rapid.T) {
		v := New([]byte("key"))
		v.Add(Secret{Name: "A", Value: awkward})
		seen := masked(v, file)
		if strings.Contains(seen, "ghp_") || strings.Contains(seen, made(3, 20)) || strings.Contains(seen, madeKey(2, 300)[40:70]) {
			rt.Fatalf("the model saw %s", seen)
		}
		var stream strings.Builder
		for args := `{"content":` + jsontree.Quote(seen) + `}`; args != ""; {
			n := min(rapid.IntRange(1, 40).Draw(rt, "piece"), len(args))
			fmt.Fprintf(&stream, `data: {"choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"c","function":{"arguments":%s}}]}}]}`+"\n\n", jsontree.Quote(args[:n]))
			args = args[n:]
		}
		stream.WriteString(`data: {"choices":[{"index":0,"delta":{},"finish_reason":"tool_calls"}]}` + "\n\ndata: [DONE]\n\n")
		header := http.Header{"Content-Type": {"text/event-stream"}}
		out, err := io.ReadAll(chat(t, "go").Filter(http.StatusOK, header, io.NopCloser(strings.NewReader(stream.String())), classify.Hooks{Restore: v}))
		var args []byte
		for line := range strings.Lines(string(out)) {
			root, _ := jsontree.Parse([]byte(strings.TrimPrefix(line, "data: ")))
			args = append(args, root.Get("choices").At(0).Get("delta").Get("tool_calls").At(0).Get("function").Get("arguments").Str()...)
		}
		var got struct{ Content string }
		if err := errors.Join(err, json.Unmarshal(args, &got)); err != nil || got.Content != file {
			rt.Fatalf("%s: %v", args, err)
		}
	})
}

func TestTooManySecrets(t *testing.T) {
	var text strings.Builder
	for i := range MaxLearnt + 1 {
		fmt.Fprintf(&text, "ghp_%s%06d\n", made(1, 30), i)
	}
	if err := New(nil).Mask(chat(t, text.String())); !errors.Is(err, ErrTooMany) {
		t.Fatal(err)
	}
}

func TestDeferredAndConcurrent(t *testing.T) {
	v, loads := New(nil), 0
	v.Defer(func() { loads++; v.Add(Secret{Name: "LAZY", Value: made(0, 20)}) })
	var wg sync.WaitGroup
	for i := range byte(8) {
		wg.Go(func() {
			own := made(i+1, 20)
			standIn := v.StandIn(Secret{Name: "OWN", Value: own})
			if got := masked(v, made(0, 20)+" "+own+" "+standIn); strings.Count(got, tokenPrefix) != 2 || !strings.HasSuffix(got, standIn) {
				t.Error(got)
			}
		})
	}
	wg.Wait()
	if loads != 1 {
		t.Errorf("loaded %d times", loads)
	}
}

func TestScrub(t *testing.T) {
	v, secret := New(nil), "tok_"+made(1, 30)
	v.Add(Secret{Name: "A", Value: secret})
	lower, hexed := strings.ToLower(secret), hex.EncodeToString([]byte(secret))
	for text, want := range map[string]string{
		"api.example.test":                                  "api.example.test",
		"/a/" + secret + "/b":                               "/a/[secret]/b",
		"/tok%5F" + secret[4:]:                              "/[secret]",
		lower[:9] + "%2f" + lower[9:] + ".drop.test":        "[secret].drop.test",
		lower[:9] + "." + lower[9:] + ".drop.test":          "[secret].drop.test",
		"x." + hexed[:63] + "." + hexed[63:] + ".drop.test": "x.[secret].drop.test",
		"ghp_" + strings.ToLower(made(2, 36)) + ".a.test":   "[secret].a.test",
	} {
		if got := v.Scrub(text); got != want {
			t.Errorf("%q gave %q", text, got)
		}
	}
}
