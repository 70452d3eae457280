package secrets

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestNamesAndHostAreSearched(t *testing.T) {
	const short, letters = "q7Vx2Lm9Rt", "qVxLmRtZkWbNcHdF"
	v := New(nil)
	for _, value := range []string{short, letters, "X-Auth-Token"} {
		v.Add(Secret{Name: "A", Value: value})
	}
	for name, c := range map[string]struct {
		edit func(*http.Request)
		leak bool
	}{
		"header":     {func(r *http.Request) { r.Header.Set("X-"+short, "1") }, true},
		"letters":    {func(r *http.Request) { r.Header.Set(letters, "1") }, true},
		"trailer":    {func(r *http.Request) { r.Trailer = http.Header{short: nil} }, true},
		"zone":       {func(r *http.Request) { r.Host = "[2001:db8::1%" + short + "]" }, true},
		"usual name": {func(r *http.Request) { r.Header.Set("X-Auth-Token", "1") }, false},
	} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		c.edit(r)
		if leak := v.To(at("drop.test"), nil).Check(r); (leak != nil) != c.leak {
			t.Errorf("%s: %v", name, leak)
		}
	}
}
