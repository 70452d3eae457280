// Package export hands what rontye records to the tools that a fleet already
// runs: events as OTLP logs, and counts as Prometheus metrics.
package export

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const prefix = "OTEL_EXPORTER_OTLP_"

// DialFunc opens a connection to a collector.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// collector is where logs go, as the standard variables describe it.
type collector struct {
	url        string
	header     http.Header
	grpc, gzip bool
	client     *http.Client
	resource   map[string]string
}

// findCollector returns nil if no endpoint is set. Its errors hold no value of a
// variable, which may be a secret.
func findCollector(getenv func(string) string, dial DialFunc) (*collector, error) {
	get := func(name string) string {
		return strings.TrimSpace(cmp.Or(getenv(prefix+"LOGS_"+name), getenv(prefix+name)))
	}
	endpoint := get("ENDPOINT")
	if endpoint == "" || strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") || getenv("OTEL_LOGS_EXPORTER") == "none" {
		return nil, nil
	}
	c := &collector{header: http.Header{}, grpc: get("PROTOCOL") == "grpc", gzip: get("COMPRESSION") == "gzip"}
	if c.grpc && !strings.Contains(endpoint, "://") {
		if strings.EqualFold(get("INSECURE"), "true") {
			endpoint = "http://" + endpoint
		} else {
			endpoint = "https://" + endpoint
		}
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New(prefix + "ENDPOINT is not an http or https URL")
	}
	transport := &http.Transport{DialContext: dial, Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	if c.grpc {
		u.Path = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP2(true)
		transport.Protocols.SetUnencryptedHTTP2(true)
	} else if getenv(prefix+"LOGS_ENDPOINT") == "" {
		u = u.JoinPath("v1/logs")
	}
	if transport.TLSClientConfig, err = clientTLS(get); err != nil {
		return nil, err
	}
	c.url, c.client = u.String(), &http.Client{Transport: transport, Timeout: 10 * time.Second}
	if ms, err := strconv.Atoi(get("TIMEOUT")); err == nil && ms > 0 {
		c.client.Timeout = time.Duration(ms) * time.Millisecond
	}
	headers, ok := pairs(get("HEADERS"))
	for name, value := range headers {
		ok = ok && httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value)
		c.header.Set(name, value)
	}
	if !ok {
		return nil, errors.New(prefix + "HEADERS is not a list of name=value")
	}
	if c.resource, ok = pairs(getenv("OTEL_RESOURCE_ATTRIBUTES")); !ok {
		return nil, errors.New("OTEL_RESOURCE_ATTRIBUTES is not a list of name=value")
	}
	hostname, _ := os.Hostname()
	c.resource["host.name"] = cmp.Or(c.resource["host.name"], hostname)
	c.resource["service.name"] = cmp.Or(getenv("OTEL_SERVICE_NAME"), c.resource["service.name"], "rontye")
	return c, nil
}

func clientTLS(get func(string) string) (*tls.Config, error) {
	config := new(tls.Config)
	if path := get("CERTIFICATE"); path != "" {
		text, _ := os.ReadFile(path)
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%sCERTIFICATE: no certificate can be read from %s", prefix, path)
		}
	}
	if path := get("CLIENT_CERTIFICATE"); path != "" {
		pair, err := tls.LoadX509KeyPair(path, get("CLIENT_KEY"))
		if err != nil {
			return nil, fmt.Errorf("%sCLIENT_CERTIFICATE: %w", prefix, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// pairs reads "name=value,…", whose values are percent-encoded.
func pairs(list string) (map[string]string, bool) {
	all := map[string]string{}
	for item := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		name, value, found := strings.Cut(item, "=")
		value, err := url.PathUnescape(strings.TrimSpace(value))
		if !found || err != nil {
			return nil, false
		}
		all[strings.TrimSpace(name)] = value
	}
	return all, true
}
