//go:build linux

package system

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

const (
	metrics = `gateway.metrics = "127.0.0.1:9464"` + "\n"
	private = "http://get.test/short/a-segment-that-is-too-long?key=made-up"
)

func (m *machine) scrape() string { return m.Host.Sh("curl -fsS http://127.0.0.1:9464/metrics").OK() }

func TestExportWhileEnforcing(t *testing.T) {
	m := newMachine(t, enforce+metrics)
	busy := make(chan struct{})
	collector := m.Origin("collector.test").HTTP(4318, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		select {
		case <-busy:
		case <-r.Context().Done():
		}
	}))
	gateway := m.command().Setenv("OTEL_EXPORTER_OTLP_ENDPOINT=http://collector.test:4318", "OTEL_EXPORTER_OTLP_HEADERS=X-Team=a%20b").Start()
	gateway.WaitOutput("gateway up")
	m.Eventually("the first batch", func() bool { return len(collector.Requests()) > 0 })
	m.Host.Run("curl", "-fsS", private).OK() // while the collector hangs
	close(busy)
	m.Eventually("the counts", func() bool { return strings.Contains(m.scrape(), `rontye_requests_total{allowed="true"} 1`) })
	m.has(m.scrape(), `rontye_request_bytes_total{direction="down"} 4`, "# TYPE rontye_open_flows gauge")
	stop(gateway)
	var got string
	for _, r := range collector.Requests() {
		got += fmt.Sprintf("%s %s %s %s\n", r.Method, r.URI, r.Header.Get("X-Team"), r.Body)
	}
	m.has(got, "POST /v1/logs a b", "rontye.request", "/short/…", "rontye.exit")
	if strings.Contains(got, "made-up") || strings.Contains(got, "too-long") {
		t.Errorf("more than the record holds: %q", got)
	}
}

func TestOpenTelemetrysReceiver(t *testing.T) {
	testnet.Full(t)
	m := newMachine(t, "")
	build := exec.Command("go", "build", "-o", m.Path("/tmp/receiver"))
	build.Dir, build.Env = "testdata/receiver", append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the receiver: %v\n%s", err, out)
	}
	receiver := m.Host.Command("/tmp/receiver").Start().WaitOutput("listening")
	const prefix = "OTEL_EXPORTER_OTLP_"
	for i, env := range [][]string{
		{prefix + "ENDPOINT=http://127.0.0.1:4318"},
		{prefix + "LOGS_ENDPOINT=http://127.0.0.1:4318/v1/logs", prefix + "COMPRESSION=gzip"},
		{prefix + "ENDPOINT=http://127.0.0.1:4317", prefix + "PROTOCOL=grpc"},
		{prefix + "ENDPOINT=127.0.0.1:4317", prefix + "PROTOCOL=grpc", prefix + "INSECURE=true", prefix + "COMPRESSION=gzip"},
	} {
		service := fmt.Sprint("service-", i)
		env = append(env, "OTEL_SERVICE_NAME="+service)
		if i%2 == 0 {
			gateway := m.command().Setenv(env...).Start().WaitOutput("gateway up")
			m.Host.Run("curl", "-fsS", private).OK()
			stop(gateway)
		} else {
			m.Sealed([]string{"curl", "-fsS", private}).Setenv(env...).Run().OK()
		}
		var request gjson.Result
		m.Eventually("a request from "+service, func() bool {
			for line := range strings.Lines(receiver.Stdout()) {
				if request = gjson.Get(line, `resourceLogs.0.scopeLogs.0.logRecords.#(eventName=="rontye.request")`); request.Exists() && strings.Contains(line, service) {
					return true
				}
			}
			return false
		})
		m.has(request.Raw, `"rontye.status","value":{"intValue":"200"}`, `"rontye.path","value":{"stringValue":"/short/…"}`, `"timeUnixNano"`)
	}
}

func TestFiftySources(t *testing.T) {
	testnet.Full(t)
	findingsForEachSource(t, 50)
}

// Of the flows that hold opens, these are UDP. A TCP flow takes the gateway two
// descriptors, and some machines give a process no more than 20,000.
const udpFlows = 200

// hold opens that many flows to an echo server, and uses each again once its
// standard input ends.
func hold(args []string) error {
	count, _ := strconv.Atoi(args[1])
	var conns []net.Conn
	for i := range count {
		network := "tcp"
		if i >= count-udpFlows {
			network = "udp"
		}
		c, err := net.Dial(network, args[0])
		if err == nil {
			err = echoes(c)
		}
		if err != nil {
			return fmt.Errorf("flow %d: %w", len(conns), err)
		}
		conns = append(conns, c)
	}
	fmt.Println("all open")
	_, err := io.Copy(io.Discard, os.Stdin)
	for i := 0; i < count && err == nil; i++ {
		err = echoes(conns[i])
	}
	return err
}

func TestTenThousandFlows(t *testing.T) {
	testnet.Full(t)
	const count = 10_000
	m := newMachine(t, metrics)
	m.get.TCP(7, func(c net.Conn) {
		_, _ = io.CopyBuffer(struct{ io.Writer }{c}, struct{ io.Reader }{c}, make([]byte, 64))
	})
	m.get.UDP(7, func(b []byte) []byte { return b })
	gateway := m.gateway()
	client := m.root(testnet.Helper("hold", m.get.V4.String()+":7", strconv.Itoa(count))...)
	in, release := io.Pipe()
	defer release.Close()
	client.Stdin = in
	client.Start()
	for open := 1000; open < count; open += 1000 {
		m.Eventually("more flows", func() bool { return m.get.Conns() >= open || client.Stderr() != "" })
	}
	client.WaitOutput("all open")
	m.has(m.scrape(), fmt.Sprint("rontye_open_flows ", count))
	m.reload(gateway, metrics+`network.deny = ["drop.test"]`)
	t.Log(m.sudo(fmt.Sprintf("grep VmRSS /proc/%d/status; ls /proc/%[1]d/fd | wc -l; ulimit -Hn", gateway.PID())))
	release.Close()
	client.Wait().OK()
	m.Eventually("the flows' end", func() bool {
		_, gauge, _ := strings.Cut(m.scrape(), "\nrontye_open_flows ")
		var open int
		_, err := fmt.Sscan(gauge, &open)
		return err == nil && open <= udpFlows
	})
	stop(gateway)
	attributed := 0
	for _, c := range events[flow.Connect](m) {
		if c.PID == client.PID() {
			attributed++
		}
	}
	if attributed != count {
		t.Errorf("%d of %d flows name their process", attributed, count)
	}
}
