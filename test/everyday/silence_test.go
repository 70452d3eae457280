//go:build linux

package everyday

import (
	"flag"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

var silence = flag.Duration("silence", time.Second, "how long the event stream is silent")

func TestSilentEventStream(t *testing.T) {
	n := network(t, "curl")
	confirmed := make(chan struct{})
	n.Origin("events.test").Web(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: one\n\n")
		w.(http.Flusher).Flush()
		select {
		case <-confirmed:
			time.Sleep(*silence)
			_, _ = io.WriteString(w, "data: two\n\n")
		case <-r.Context().Done():
		}
	}))
	c := n.Sealed(sh(`for v in --http1.1 --http2; do curl -sSN $v https://events.test/ & done; wait`))
	c.Timeout = *silence + time.Minute
	c.Start()
	n.Eventually("both have the first event", func() bool { return strings.Count(c.Stdout(), "one") == 2 })
	close(confirmed)
	if out := c.Wait().OK(); strings.Count(out, "data: two") != 2 {
		t.Errorf("got %q", out)
	}
}
