package hostname

import "testing"

func TestMatch(t *testing.T) {
	patterns := []string{"a.test", "*.b.test", "run.us-*.c.test"}
	for host, want := range map[string]bool{
		"a.test": true, "x.a.test": false, "b.test": false, "x.y.b.test": true, "xb.test": false,
		"run.us-1.c.test": true, "run.us-1.bucket.c.test": false,
	} {
		if Match(patterns, host) != want {
			t.Errorf("%s: want %v", host, want)
		}
	}
}

func FuzzOf(f *testing.F) {
	for _, s := range []string{"https://u:p@Bücher.test.:8/x", "[::ffff:192.0.2.1]:80", "0xC0.0.513", "git@a.test:b", "fe80::1%lo"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if host := Of(s); Canonical(host) != host {
			t.Errorf("%q gives %q, which is not canonical", s, host)
		}
	})
}
