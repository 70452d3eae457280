package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/rontye/rontye/flow"
)

// build takes rules such as "deny a.test". The machine's address is 192.0.2.7.
func build(t testing.TB, enforce bool, rules ...string) *Policy {
	t.Helper()
	p := New(enforce)
	p.OwnAddrs = func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr("192.0.2.7")}, nil }
	for _, text := range rules {
		kind, pattern, _ := strings.Cut(text, " ")
		r, err := ParseRule(Kind(kind), pattern)
		if err != nil {
			t.Fatal(err)
		}
		p.Add(r)
	}
	return p
}

func TestSpellings(t *testing.T) {
	for written, want := range map[string]string{
		" API.Example.Test. ": "api.example.test", "https://a.test/": "a.test", "bücher.test": "xn--bcher-kva.test",
		"*.BÜCHER.test:8": "*.xn--bcher-kva.test:8", "get a.test/x/": "GET a.test/x/**", "10.1.2.3/16:5432": "10.1.0.0/16:5432",
		"[2001:DB8::1]:22": "[2001:db8::1]:22", "2001:db8::/32:1": "2001:db8::/32:1", "[2001:db8::/32]:1": "2001:db8::/32:1",
		"::ffff:10.0.0.0/104": "10.0.0.0/8", "10.0.0.1/v1/*": "10.0.0.1/v1/*", "*:443": "*:443", "a.test/é": "a.test/%C3%A9",
	} {
		if r, err := ParseRule(Allow, written); err != nil || r.String() != want {
			t.Errorf("%q: got %v, %v; want %q", written, r, err, want)
		}
	}
	for _, never := range []string{
		"", "a..test", ".a.test", "a.*.test", "*a.test", "a.test:0", "a.test:65536", "a.test:", "a.test b.test", "a.test,b.test",
		"GTE a.test", "10.0.0.0/33", "300.1.1.1", "8000", "010.0.0.1", "*.10.0.0.1", "a.test/x?y=1", "a.test/../x", "u@a.test",
		"metadata.google.internal",
	} {
		if r, err := ParseRule(Allow, never); err == nil {
			t.Errorf("%q was accepted as %v", never, r)
		}
	}
}

func TestDecide(t *testing.T) {
	p := build(t, true, "allow api.test", "allow *.wild.test", "deny bad.wild.test", "allow git.test:22", "allow 127.0.0.1:8000",
		"allow 10.1.0.0/16:5432", "deny 10.1.9.0/24", "allow GET code.test/acme/**", "deny POST api.test/admin/**",
		"passthrough *.wild.test", "passthrough api.test", "passthrough other.test")
	for text, want := range map[string]string{
		"api.test": "+allow api.test", "api.test:443": "+allow api.test per-request", "x.api.test:1": "-enforce",
		"a.b.wild.test:443": "+allow *.wild.test passthrough", "wild.test": "-enforce", "BAD.wild.test.": "-deny bad.wild.test",
		"git.test": "+allow git.test:22", "git.test:23": "-enforce", "other.test:443": "-enforce",
		"localhost:8000": "+allow 127.0.0.1:8000", "[::1]:8000": "+allow 127.0.0.1:8000", "localhost:8001": "-loopback",
		"127.0.0.2:8000": "-loopback", "10.1.2.3:5432": "+allow 10.1.0.0/16:5432", "10.1.2.3:80": "-enforce",
		"10.1.9.1:5432": "-deny 10.1.9.0/24", "[64:ff9b::10.1.9.1]:5432": "-deny 10.1.9.0/24",
		"code.test:443": "+allow GET code.test/acme/** per-request", "code.test/acme": "+allow GET code.test/acme/**",
		"code.test/acme/a%2Fb": "+allow GET code.test/acme/**", "code.test/acmex": "-enforce", "code.test/ACME/x": "-enforce",
		"POST code.test/acme/x": "-enforce", "POST api.test/admin": "-deny POST api.test/admin/**", "api.test/admin": "+allow api.test",
	} {
		target, err := ParseTarget(text)
		if err != nil {
			t.Fatal(err)
		}
		d := p.Decide(target)
		got := map[bool]string{true: "+", false: "-"}[d.Allow] + d.Rule +
			map[bool]string{true: " per-request"}[d.PerRequest] + map[bool]string{true: " passthrough"}[d.Passthrough]
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestGuardsHoldInEverySpelling(t *testing.T) {
	p := build(t, false, "allow *", "allow 0.0.0.0/0", "allow ::/0", "allow *.test")
	for want, hosts := range map[guard]string{
		loopback:    "localhost a.localhost 127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.01 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1:: ::127.0.0.1 １２７.0.0.1",
		unspecified: "0 0.0.0.0 :: 0.1.2.3",
		linkLocal:   "169.254.1.1 fe80::1%eth0 224.0.0.251",
		metadata:    "169.254.169.254 0xa9fea9fe 64:ff9b::a9fe:a9fe fd00:ec2::254 100.100.100.200 METADATA.google.internal.",
		own:         "192.0.2.7 ::ffff:192.0.2.7 2002:c000:207::1",
	} {
		for host := range strings.FieldsSeq(hosts) {
			d := p.Decide(flow.Target{Host: host, Port: 80})
			if d.Allow || d.Rule != string(want) {
				t.Errorf("%s: %+v, want %s", host, d, want)
			}
			hinted := build(t, true, "allow "+strings.Trim(strings.TrimPrefix(d.Hint, "--allow-host "), "'"))
			if !hinted.Decide(flow.Target{Host: host, Port: 80}).Allow {
				t.Errorf("%s: the hint %q does not allow it", host, d.Hint)
			}
			if addr, err := netip.ParseAddr(host); err == nil {
				if d := p.Address("a.test", netip.AddrPortFrom(addr, 80)); d.Allow || d.Rule != string(want) {
					t.Errorf("a.test at %s: %+v, want %s", host, d, want)
				}
			}
		}
	}
	p = New(false)
	p.OwnAddrs = func() ([]netip.Addr, error) { return nil, errors.ErrUnsupported }
	if p.Address("a.test", netip.MustParseAddrPort("198.51.100.1:80")).Allow {
		t.Error("allowed although the machine's addresses are unknown")
	}
}

func TestAddress(t *testing.T) {
	p := build(t, true, "deny 203.0.113.0/24", "allow GET 127.0.0.1:8000/v1/**", "allow 127.0.0.1:9000", "deny POST 198.51.100.9")
	for text, want := range map[string]bool{
		"a.test 198.51.100.1:443": true, "a.test 203.0.113.5:443": false, "a.test [::ffff:203.0.113.5]:443": false,
		"localhost [::1]:8000": true, "a.test 127.0.0.1:8000": false, "a.test 127.0.0.1:9000": true,
		"198.51.100.9 198.51.100.9:80": true, "a.test 198.51.100.9:80": false,
	} {
		name, addr, _ := strings.Cut(text, " ")
		if d := p.Address(name, netip.MustParseAddrPort(addr)); d.Allow != want {
			t.Errorf("%s: %+v", text, d)
		}
	}
}

func get(p *Policy, path string) bool {
	return p.Decide(flow.Target{Host: "a.test", Port: 443, Method: "GET", Path: path}).Allow
}

func TestNoSpellingGetsRoundAPath(t *testing.T) {
	deny, allow := build(t, false, "deny a.test/admin/keys"), build(t, true, "allow a.test/pub/**")
	for path := range strings.FieldsSeq(`/admin/keys/ /ADMIN/Keys /%61dmin/keys //admin//keys /admin/./keys /admin%2fkeys /admin%252Fkeys
		/admin\keys /admin%5ckeys /admin;x/keys;y /admin/keys%00.png /admin/keys. /admin/keys%20 /admin/keys#x //host/admin/keys /admin/keyſ
		/pub/../admin/keys /pub/%2e%2e/admin/keys /pub/..;/admin/keys /pub/..%5cadmin/keys /pub/%252e%252e/admin/keys admin/keys`) {
		if get(deny, path) || get(allow, path) {
			t.Errorf("%s: got round the deny: %t, the allow: %t", path, get(deny, path), get(allow, path))
		}
	}
	for _, honest := range []string{"/pub/a%20b", "/pub/v1..v2", "/pub/@a%2fb", "/pub//x;y", "/pub/100%"} {
		if !get(deny, honest) || !get(allow, honest) {
			t.Errorf("%s was refused", honest)
		}
	}
}

func TestRulesHoldOnTheCleanedPath(t *testing.T) {
	deny, allow := build(t, false, "deny a.test/a/**"), build(t, true, "allow a.test/a/**")
	pieces := rapid.SliceOf(rapid.SampledFrom([]string{"/", "/", "a", "b", ".", "..", "%2e", "%2f", "%61"}))
	rapid.Check(t, func(t *rapid.T) {
		raw := "/" + strings.Join(pieces.Draw(t, "path"), "")
		inside := strings.HasPrefix(path.Clean(unescape(raw, false))+"/", "/a/")
		if inside && get(deny, raw) || !inside && get(allow, raw) {
			t.Fatalf("%s got round a rule", raw)
		}
	})
}

func TestGlobAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		glob := rapid.StringMatching(`(/(a|b|\*|a\*|\*b|a\*\*))+`).Draw(t, "glob")
		s := rapid.StringMatching(`(/[ab]{1,3}){1,4}`).Draw(t, "path")
		want := regexp.MustCompile("^" + strings.NewReplacer("**", ".*", "*", "[^/]*").Replace(glob) + "$").MatchString(s)
		if matchGlob(strings.ReplaceAll(glob, "**", anything), s, false) != want {
			t.Fatalf("want %t", want)
		}
	})
	if p := build(t, true, "allow a.test/a/**/z"); !get(p, "/a/z") || !get(p, "/a/b/c/z") || get(p, "/a/bz") {
		t.Error("/**/ stands for whole segments, or none")
	}
}

func TestDecisionsDoNotAllocate(t *testing.T) {
	p := build(t, true, "allow *.a.test", "allow GET b.test/x/**", "deny 10.0.0.0/8", "allow 198.51.100.1")
	to := netip.MustParseAddrPort("198.51.100.1:443")
	if n := testing.AllocsPerRun(100, func() {
		p.Decide(flow.Target{Host: "x.a.test", Port: 443})
		p.Decide(flow.Target{Host: "198.51.100.1", Port: 443})
		p.Decide(flow.Target{Host: "b.test", Port: 443, Method: "GET", Path: "/x/y"})
		p.Address("b.test", to)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestAddWhileDeciding(t *testing.T) {
	p := build(t, true)
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			name := fmt.Sprintf("h%d.test", i)
			r, _ := ParseRule(Allow, name)
			before := p.Decide(flow.Target{Host: name})
			if p.Add(r); before.Allow || !p.Decide(flow.Target{Host: name}).Allow {
				t.Errorf("%s: the rule did not take effect", name)
			}
		})
	}
	wg.Wait()
}

func TestHostSet(t *testing.T) {
	r, _ := ParseRule(Member, "*.a.test:443")
	if s := NewHostSet(r); !s.Contains("x.a.test", 443) || !s.Contains("x.a.test", 0) || s.Contains("x.a.test", 80) || s.Contains("a.test", 443) {
		t.Error("wrong members")
	}
}

func FuzzRule(f *testing.F) {
	f.Add("GET *.a.test:443/x/**/*.js", "/x/%2e./y;z")
	f.Add("[2001:db8::/32]:1", "")
	f.Fuzz(func(t *testing.T, text, path string) {
		r, err := ParseRule(Deny, text)
		if err != nil {
			return
		}
		if strings.ContainsFunc(r.label, func(c rune) bool { return c < ' ' || c > '~' }) {
			t.Fatalf("label %q is not printable ASCII", r.label)
		}
		if r.path != nil {
			r.path.match(&requestPath{raw: path}, true)
		}
	})
}

func BenchmarkDecide(b *testing.B) {
	for _, n := range []int{10, 100_000} {
		rules := make([]string, n)
		for i := range rules {
			rules[i] = fmt.Sprintf("allow *.h%d.test", i)
		}
		p := build(b, true, rules...)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				p.Decide(flow.Target{Host: "api.h7.test", Port: 443, Method: "GET", Path: "/v1/x"})
			}
		})
	}
}
