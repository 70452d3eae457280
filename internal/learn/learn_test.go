package learn

import (
	"slices"
	"testing"

	"github.com/BurntSushi/toml"
	"pgregory.net/rapid"

	"github.com/rontye/rontye/flow"
)

func allowed(t rapid.TB, events ...flow.Event) []string {
	var l List
	for _, e := range events {
		l.note(e)
	}
	var file struct {
		Mode    string
		Network struct{ Allow []string }
	}
	if meta, err := toml.Decode(l.TOML(), &file); err != nil || len(meta.Undecoded()) > 0 || file.Mode != "enforce" {
		t.Fatalf("%v in\n%s", err, l.TOML())
	}
	return file.Network.Allow
}

func TestWhatIsLearned(t *testing.T) {
	got := allowed(t,
		flow.Connect{Host: "web.test", Port: 443, Proto: flow.QUIC}, flow.Request{Host: "web.test", Port: 443},
		flow.Connect{Host: "2001:db8::7", Port: 443, Allowed: true},
		flow.Connect{Host: "git.test", Port: 22, Allowed: true},
		flow.Lookup{Host: "looked.test", Allowed: true},
		flow.Request{Host: "drop.test", Port: 443}, flow.Finding{Kind: flow.Upload, Host: "drop.test"},
		flow.Lookup{Host: "data.x.tunnel.test", Allowed: true}, flow.Finding{Kind: flow.DNS, Host: "tunnel.test"},
		flow.Connect{Host: "said.test", Port: 443, Allowed: true}, flow.Request{Host: "said.test", Port: 443, Rule: "enforce-said"},
		flow.Lookup{Host: "refused.test", Rule: "enforce"},
		flow.Request{Host: "*", Port: 443}, flow.Request{Host: "*.test", Port: 443}, flow.Request{Host: "10.0.0.0/8", Port: 443},
	)
	if want := []string{"[2001:db8::7]:443", "git.test:22", "looked.test", "web.test"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTextStaysInItsComment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text") + "\n\"evil.test\",\n]\nx = 1\x7f"
		got := allowed(t, flow.Request{Host: "a.test", Who: flow.Who{Exe: text}}, flow.Request{Host: text},
			flow.Finding{Host: "b" + text, Why: text}, flow.Lookup{Host: "c.test", Rule: text})
		if !slices.Equal(got, []string{"a.test"}) {
			t.Fatalf("%q", got)
		}
	})
}
