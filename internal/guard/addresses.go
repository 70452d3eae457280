package guard

import (
	"io"
	"net/http"
	"strings"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/classify/saiddid"
)

const (
	// maxWatched is how much of a reply is searched for download addresses.
	maxWatched = 8 << 20
	// overlap is enough for any host to lie whole in one piece.
	overlap = 300
)

// watchAddresses shows the ticket the URLs in a reply before they go on.
func watchAddresses(t saiddid.Ticket, r *http.Response) {
	for _, name := range [...]string{"Www-Authenticate", "Link", "Refresh", "Content-Location"} {
		for _, v := range r.Header[name] {
			t.Addresses([]byte(v))
		}
	}
	if r.Body == http.NoBody || r.StatusCode == http.StatusSwitchingProtocols || !isText(r.Header.Get("Content-Type")) {
		return
	}
	w := &watcher{ReadCloser: r.Body, ticket: t}
	if codings := r.Header["Content-Encoding"]; len(codings) > 0 {
		w.coding = http.Header{"Content-Encoding": codings}
	}
	r.Body = w
}

func isText(contentType string) bool {
	contentType = strings.ToLower(contentType)
	for _, part := range [...]string{"text/", "json", "xml", "yaml", "toml", "script", "mpegurl"} {
		if strings.Contains(contentType, part) {
			return true
		}
	}
	return contentType == ""
}

// watcher passes a reply on unchanged. A compressed one is searched at its
// end, which the gateway holds back until Read has returned.
type watcher struct {
	io.ReadCloser
	ticket saiddid.Ticket
	coding http.Header
	// kept is all of a compressed reply, or the tail of a plain one.
	kept []byte
	seen int
}

func (w *watcher) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if w.seen > maxWatched {
		w.kept = nil
		return n, err
	}
	w.seen += n
	switch {
	case w.coding != nil:
		if w.kept = append(w.kept, p[:n]...); err == io.EOF {
			text, _ := classify.Decode(w.coding, w.kept) // what cannot be read offers nothing
			w.ticket.Addresses(text[:min(len(text), maxWatched)])
			w.kept = nil
		}
	case n > 0:
		piece := p[:n]
		if len(w.kept) > 0 {
			w.kept = append(w.kept, piece...)
			piece = w.kept
		}
		if w.ticket.Addresses(piece); err == nil {
			w.kept = append(w.kept[:0], piece[max(0, len(piece)-overlap):]...)
		}
	}
	return n, err
}
