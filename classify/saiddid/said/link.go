package said

import (
	"net/url"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/hostname"
)

// linkPath is how much of a path is compared. Even escaped, it lies whole in one
// of a reply's overlapping pieces.
const linkPath = 64

// Link is an address in the form in which a request is compared with it.
type Link struct {
	Host, Path string
	Query      bool
}

// NewLink returns the link of a canonical host and a path as it is sent.
func NewLink(host, path string, query bool) Link {
	if plain, err := url.PathUnescape(path); err == nil {
		path = plain
	}
	path = strings.TrimPrefix(path, "/")
	return Link{strings.Clone(host), "/" + path[:min(len(path), linkPath)], query}
}

// Links returns the URLs in a text.
func Links(text string) (links []Link) {
	var r reader
	r.urls(unescapeSlashes(text), func(_, address string) Use {
		address = address[:min(len(address), 1024)]
		if end := strings.IndexAny(address, " \t\r\n\"'`<>\\#"); end >= 0 {
			address = address[:end]
		}
		address, query, _ := strings.Cut(address, "?")
		_, path, _ := strings.Cut(address, "/")
		if host := hostname.Of(address); host != "" {
			links = append(links, NewLink(host, "/"+path, query != ""))
		}
		return Read
	})
	return links
}
