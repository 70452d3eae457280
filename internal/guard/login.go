package guard

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/jsontree"
	"github.com/rontye/rontye/classify/saiddid"
)

// renews reports whether a request trades one of the user's own logins for a
// new one, at that login's own host. Any other token that a server issues may
// open a stranger's account.
func (s *stage) renews(r *http.Request, body []byte) bool {
	if r.Method != http.MethodPost || strings.Contains(r.RequestURI, "?") || !strings.Contains(s.x.Target.Path, "token") {
		return false
	}
	fields := url.Values{}
	if strings.Contains(r.Header.Get("Content-Type"), "json") {
		root, _ := jsontree.Parse(body)
		for key, value := range root.Members() {
			fields.Add(strings.ToLower(key.Str()), value.Str())
		}
	} else {
		fields, _ = url.ParseQuery(string(body)) // what is malformed is left out
	}
	// Of two tokens, the server might take the other.
	token := fields["refresh_token"]
	if !slices.Equal(fields["grant_type"], []string{"refresh_token"}) || len(token) != 1 || !s.g.vault.Owns(s.x.Target, token[0]) {
		return false
	}
	_, renewed := s.g.renewed.Load(saiddid.Fingerprint(token[0]))
	return renewed || slices.Contains(s.g.start.Configured().Keys, token[0])
}

// renew has tokens count as keys that the run started with.
func (g *Guard) renew(tokens []string) {
	for _, token := range tokens {
		key := saiddid.Fingerprint(token)
		g.renewed.Store(key, true)
		g.engine.TrustKey(key)
	}
}
