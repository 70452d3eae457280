package gateway

import (
	"net/url"
	"strings"
	"testing"
)

func TestJoinTarget(t *testing.T) {
	for _, c := range [][3]string{
		{"https://a.test/v1", "/v1/chat", "/v1/chat"},
		{"https://a.test/v1/", "/chat?x=1", "/v1/chat?x=1"},
		{"https://a.test/api/v1", "/v1/chat", "/api/v1/chat"},
		{"https://a.test/api/v1", "/api/v1/chat", "/api/v1/chat"},
		{"https://a.test/v1", "/v1beta/chat", "/v1/v1beta/chat"},
		{"https://a.test/a%2Fb?version=2", "/c%20d?x", "/a%2Fb/c%20d?version=2&x"},
		{"https://a.test/v1", "", "/v1"},
		{"https://a.test", "?x", "/?x"},
	} {
		equal(t, joinTarget(must(url.Parse(c[0])), c[1]), c[2])
	}
}

func FuzzJoinTargetStaysUnderItsBase(f *testing.F) {
	f.Add("/v1/chat?x")
	base := must(url.Parse("https://a.test/api/v1"))
	f.Fuzz(func(t *testing.T, rest string) {
		if got := joinTarget(base, "/"+rest); !strings.HasPrefix(got, "/api/v1") {
			t.Errorf("got %q", got)
		}
	})
}
