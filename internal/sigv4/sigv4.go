// Package sigv4 signs an AWS request again once its body has been edited.
package sigv4

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	algorithm  = "AWS4-HMAC-SHA256"
	hashHeader = "X-Amz-Content-Sha256"
)

// Signer can sign one request with another body.
type Signer struct {
	secret, scope string
	headers       string // the names of those that are signed
	path          string // in canonical form
	signature     string
}

// For returns a signer if secret gives the signature that r came with, and nil
// if not. So nothing is signed that its sender could not have signed.
func For(r *http.Request, body []byte, secret string) *Signer {
	list, ok := strings.CutPrefix(r.Header.Get("Authorization"), algorithm+" ")
	if !ok || secret == "" {
		return nil
	}
	s := &Signer{secret: secret}
	for part := range strings.SplitSeq(list, ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(part), "="); name {
		case "Credential":
			_, s.scope, _ = strings.Cut(value, "/")
		case "SignedHeaders":
			s.headers = value
		case "Signature":
			s.signature = value
		}
	}
	path, _, _ := strings.Cut(r.RequestURI, "?")
	s.path = strings.ReplaceAll(escape(path), "%2F", "/")
	if !hmac.Equal([]byte(s.sign(r, body)), []byte(s.signature)) {
		return nil
	}
	return s
}

// Sign makes r's header fit a new body.
func (s *Signer) Sign(r *http.Request, body []byte) {
	if r.Header.Get(hashHeader) != "" {
		r.Header.Set(hashHeader, digest(body))
	}
	r.Header.Set("Authorization", strings.Replace(r.Header.Get("Authorization"), s.signature, s.sign(r, body), 1))
}

func (s *Signer) sign(r *http.Request, body []byte) string {
	_, query, _ := strings.Cut(r.RequestURI, "?")
	lines := []string{r.Method, s.path, canonicalQuery(query)}
	for name := range strings.SplitSeq(s.headers, ";") {
		value := strings.Join(r.Header.Values(name), ",")
		switch name {
		case "host", ":authority":
			value = r.Host
		case "content-length":
			value = strconv.Itoa(len(body))
		}
		lines = append(lines, name+":"+strings.Join(strings.Fields(value), " "))
	}
	canonical := strings.Join(append(lines, "", s.headers, digest(body)), "\n")
	key := []byte("AWS4" + s.secret)
	for part := range strings.SplitSeq(s.scope, "/") {
		key = mac(key, part)
	}
	return hex.EncodeToString(mac(key, algorithm+"\n"+r.Header.Get("X-Amz-Date")+"\n"+s.scope+"\n"+digest([]byte(canonical))))
}

func canonicalQuery(query string) string {
	values, _ := url.ParseQuery(query) // a malformed one fails the comparison
	var pairs [][2]string
	for name, all := range values {
		for _, value := range all {
			pairs = append(pairs, [2]string{escape(name), escape(value)})
		}
	}
	slices.SortFunc(pairs, func(a, b [2]string) int { return cmp.Or(cmp.Compare(a[0], b[0]), cmp.Compare(a[1], b[1])) })
	joined := make([]string, len(pairs))
	for i, pair := range pairs {
		joined[i] = pair[0] + "=" + pair[1]
	}
	return strings.Join(joined, "&")
}

func escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}
