package export

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/rontye/rontye/flow"
)

// Metrics counts events, and serves the counts in Prometheus's text format. No
// label holds text from traffic, so the number of series is fixed.
type Metrics struct {
	// Gauges gives the present values of rontye_open_flows and rontye_agents.
	Gauges func() (flows, agents int)
	Logs   *Logs

	mu     sync.Mutex
	counts map[series]int64
}

type series struct{ name, label, value string }

// Count adds n to rontye_NAME_total{label="value"}.
func (m *Metrics) Count(name, label, value string, n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.counts == nil {
		m.counts = map[series]int64{}
	}
	m.counts[series{name, label, value}] += max(n, 0)
}

// Emit implements flow.Sink. Findings are for Count, since one has many lines.
func (m *Metrics) Emit(e flow.Event) {
	switch e := e.(type) {
	case flow.Connect:
		m.Count("connections", "allowed", strconv.FormatBool(e.Allowed), 1)
	case flow.Request:
		m.Count("requests", "allowed", strconv.FormatBool(e.Rule == ""), 1)
		m.Count("request_bytes", "direction", "up", e.BytesUp)
		m.Count("request_bytes", "direction", "down", e.BytesDown)
	case flow.Lookup:
		if !e.Allowed {
			m.Count("refused_lookups", "", "", 1)
		}
	case flow.Model:
		m.Count("model_calls", "", "", 1)
		m.Count("model_tokens", "direction", "in", e.TokensIn)
		m.Count("model_tokens", "direction", "out", e.TokensOut)
	case flow.ToolCall:
		m.Count("tool_calls", "allowed", strconv.FormatBool(!e.Blocked), 1)
	case flow.Unverified:
		m.Count("unverified", "", "", 1)
	}
}

// counter is a family of series. Each is shown from the start, so that its first
// event is an increase.
type counter struct {
	name, help, label string
	values            []string
}

func counters() []counter {
	none, allowed := []string{""}, []string{"true", "false"}
	return []counter{
		{"connections", "Flows that were decided.", "allowed", allowed},
		{"requests", "HTTP requests that were read.", "allowed", allowed},
		{"request_bytes", "Body bytes of those requests and their replies.", "direction", []string{"up", "down"}},
		{"refused_lookups", "DNS queries that were refused.", "", none},
		{"model_calls", "Model calls that were read.", "", none},
		{"model_tokens", "Tokens that models reported.", "direction", []string{"in", "out"}},
		{"tool_calls", "Tool calls in models' replies.", "allowed", allowed},
		{"findings", "Findings.", "kind", []string{
			string(flow.Undeclared), string(flow.Upload), string(flow.ModelHost), string(flow.DNS), string(flow.Fronting), string(flow.Secret),
		}},
		{"unverified", "Notes of traffic that could not be compared with tool calls.", "", none},
		{"reloads", "Reloads of the configuration.", "result", []string{"ok", "failed"}},
		{"otlp_events", "Events for the OTLP collector.", "result", []string{"sent", "dropped"}},
	}
}

func (m *Metrics) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	counts := map[series]int64{}
	m.mu.Lock()
	maps.Copy(counts, m.counts)
	m.mu.Unlock()
	if m.Logs != nil {
		counts[series{"otlp_events", "result", "sent"}] = m.Logs.sent.Load()
		counts[series{"otlp_events", "result", "dropped"}] = m.Logs.dropped.Load()
	}
	var b bytes.Buffer
	for _, c := range counters() {
		fmt.Fprintf(&b, "# HELP rontye_%s_total %s\n# TYPE rontye_%[1]s_total counter\n", c.name, c.help)
		for _, value := range slices.Sorted(slices.Values(c.values)) {
			labels := ""
			if c.label != "" {
				labels = fmt.Sprintf("{%s=%q}", c.label, value)
			}
			fmt.Fprintf(&b, "rontye_%s_total%s %d\n", c.name, labels, counts[series{c.name, c.label, value}])
		}
	}
	const gauge = "# HELP rontye_%s %s\n# TYPE rontye_%[1]s gauge\nrontye_%[1]s %[3]d\n"
	flows, agents := m.Gauges()
	fmt.Fprintf(&b, gauge, "open_flows", "Flows and DNS queries in progress.", flows)
	fmt.Fprintf(&b, gauge, "agents", "Process trees and sources under said vs did.", agents)
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = b.WriteTo(w)
}
