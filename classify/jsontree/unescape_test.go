package jsontree

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestLongStringsDecode(t *testing.T) {
	pieces := rapid.SampledFrom([]string{`\n`, `\\`, `\"`, `\/`, `\u003c`, `\ud83d\ude00`, "]", "n", "é", "\xdc\x9c", strings.Repeat("plain ", 13)})
	rapid.Check(t, func(t *rapid.T) {
		text := []byte(`"` + strings.Join(rapid.SliceOfN(pieces, 30, 300).Draw(t, "pieces"), "") + `"`)
		var want string
		if err := json.Unmarshal(text, &want); err != nil {
			t.Fatal(err)
		}
		if v, _ := Parse(text); v.Str() != want {
			t.Fatalf("got %q, want %q", v.Str(), want)
		}
	})
}
