package export

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/record"
)

func TestSettings(t *testing.T) {
	for _, c := range []struct {
		env  map[string]string
		want string // the URL, or a part of the error
	}{
		{nil, ""},
		{map[string]string{prefix + "ENDPOINT": "http://c.test/base/"}, "http://c.test/base/v1/logs"},
		{map[string]string{prefix + "ENDPOINT": "http://c.test", prefix + "LOGS_ENDPOINT": "https://d.test/in"}, "https://d.test/in"},
		{map[string]string{prefix + "ENDPOINT": "http://c.test", "OTEL_LOGS_EXPORTER": "none"}, ""},
		{map[string]string{prefix + "ENDPOINT": "c.test:4318"}, prefix + "ENDPOINT is not an http or https URL"},
		{map[string]string{prefix + "ENDPOINT": "http://c.test", prefix + "HEADERS": "key=made%0aup"}, prefix + "HEADERS is not a list of name=value"},
	} {
		got := ""
		if to, err := findCollector(func(name string) string { return c.env[name] }, nil); err != nil {
			got = err.Error()
		} else if to != nil {
			got = to.url
		}
		if got != c.want {
			t.Errorf("%v gives %q, want %q", c.env, got, c.want)
		}
	}
}

func TestRefusedEventsAreCounted(t *testing.T) {
	var posts atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		posts.Add(1)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	logs, err := NewLogs(func(name string) string { return map[string]string{prefix + "ENDPOINT": server.URL}[name] }, nil)
	if err != nil {
		t.Fatal(err)
	}
	w, err := record.Create(t.TempDir(), record.Options{})
	if err != nil {
		t.Fatal(err)
	}
	w.Emit(flow.Start{})
	w.Emit(flow.Exit{})
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	logs.Follow(w.Run())
	logs.following.Wait()
	if err := logs.Close(); err == nil || !strings.Contains(err.Error(), "2 events did not reach") || posts.Load() != 1 {
		t.Errorf("after %d posts: %v", posts.Load(), err)
	}
}

func FuzzPairs(f *testing.F) {
	f.Add("a=b, c=d%20e,")
	f.Fuzz(func(t *testing.T, list string) {
		if all, ok := pairs(list); ok && len(all) > strings.Count(list, "=") {
			t.Errorf("%q gives %q", list, all)
		}
	})
}
