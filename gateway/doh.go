package gateway

import (
	"bytes"
	"encoding/base64"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"

	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/rontye/rontye/flow"
)

const (
	dotPort    = 853
	protoDoT   = "dot"
	dnsMessage = "application/dns-message"
)

// serveDoT answers DNS over TLS as it does plain DNS, so that an allowed
// resolver is never asked for a denied name.
func (s *session) serveDoT(c *stream) {
	if d := s.admit(); !d.Allow {
		s.refuse(c, d)
		return
	}
	s.open(Opened{Decision: s.decision, Carries: Bytes})
	s.serveDNS(c)
}

// answerDoH does the same for DNS over HTTPS (RFC 8484). It returns nil and no
// error if the request is to go upstream.
func (x *exchange) answerDoH() (*http.Response, error) {
	r := x.Request
	var query []byte
	posted := r.ContentLength != 0 && mentions(r.Header["Content-Type"], dnsMessage)
	switch {
	case posted:
		x.invite()
		var err error
		if query, err = io.ReadAll(io.LimitReader(&x.out, math.MaxUint16)); err != nil {
			return nil, stageError(err)
		}
	case r.URL.RawQuery == "":
		return nil, nil
	default:
		query, _ = base64.RawURLEncoding.DecodeString(strings.TrimRight(r.URL.Query().Get("dns"), "="))
	}
	if answer := x.s.g.answer(x.Flow.Process, query, false); answer != nil {
		return &http.Response{
			StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {dnsMessage}, "Content-Length": {strconv.Itoa(len(answer))}},
			ContentLength: int64(len(answer)), Body: io.NopCloser(bytes.NewReader(answer)),
		}, nil
	}
	if posted {
		return nil, &Refusal{Rule: RuleMalformed, Status: http.StatusBadRequest}
	}
	return nil, x.screenJSONLookup()
}

// screenJSONLookup decides the names in a query of the public resolvers' JSON
// dialect, which has no standard to answer by.
func (x *exchange) screenJSONLookup() error {
	const dialect = "application/dns-json"
	r, path := x.Request, x.Request.URL.Path
	values := r.URL.Query()
	resolver := strings.HasPrefix(x.Flow.Host, "dns") || x.s.bare() && x.s.secure
	if lookup := mentions(r.Header["Accept"], dialect) || mentions(values["ct"], dialect) || path == "/dns-query" || path == "/resolve" && resolver; !lookup {
		return nil
	}
	kind := dns.TypeTXT // any type but these two is judged as one that carries data
	switch strings.ToUpper(values.Get("type")) {
	case "", "A", "1":
		kind = dns.TypeA
	case "AAAA", "28":
		kind = dns.TypeAAAA
	}
	for _, asked := range values["name"] {
		name, ok := cleanHost(asked)
		if !ok {
			return &Refusal{Rule: RuleMalformed, Status: http.StatusBadRequest}
		}
		d, resolve := x.s.g.guard.Lookup(x.Flow.Process, flow.Target{Host: name}, uint16(kind))
		x.s.g.guard.Report(Looked{Process: x.Flow.Process, Host: name, Type: strings.TrimPrefix(kind.String(), "Type"), Decision: d})
		if !d.Allow || !resolve {
			return refusal(d)
		}
	}
	return nil
}

func mentions(values []string, mediaType string) bool {
	return strings.Contains(strings.ToLower(strings.Join(values, ",")), mediaType)
}
