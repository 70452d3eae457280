// Package bench_test measures rontye beside its peers in the test network:
//
//	go test ./test/bench -bench . -benchtime 5x
//
// Each iteration is one round, in which every contender takes a turn.
package bench_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rontye/rontye/internal/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m, nil) }

// A row is one kind of work.
type row struct {
	unit    string
	measure func(*testing.B, *testnet.Net, route) float64
	// The first contender is also reported as a ratio to each of the others.
	contenders []contender
}

func BenchmarkKeptAlive(b *testing.B) {
	testnet.Need(b, "wrk", "nginx")
	compare(b, row{"req/s", requestRate("-c32"), []contender{rontye(), nginx(), direct()}})
}

func BenchmarkOneConnection(b *testing.B) {
	testnet.Need(b, "wrk", "nginx")
	compare(b, row{"req/s", requestRate("-c1"), []contender{rontye(), nginx(), direct()}})
}

func BenchmarkNewConnections(b *testing.B) {
	testnet.Need(b, "wrk", "nginx")
	compare(b, row{"req/s", requestRate("-c8", "-H", "Connection: close"), []contender{rontye(), nginx(), direct()}})
}

func BenchmarkDownload(b *testing.B) {
	testnet.Need(b, "curl", "nginx")
	compare(b, row{"MB/s", func(b *testing.B, n *testnet.Net, r route) float64 {
		n.Host.Run("truncate", "-s", "1G", "/tmp/www/1g").OK()
		// nginx answers at an address that its certificate does not name.
		out := n.Host.Run(slices.Concat(r.prefix, []string{"curl", "-fsSk", "--http1.1", "-o", "/dev/null", "-w", "%{speed_download}", r.url + "/1g"})...).OK()
		speed, err := strconv.ParseFloat(out, 64)
		if err != nil {
			b.Fatal(err)
		}
		return speed / 1e6
	}, []contender{rontye(), nginx(), direct()}})
}

func BenchmarkStartUp(b *testing.B) {
	testnet.Need(b, "hyperfine")
	compare(b, row{"ms", wallTime("true"), []contender{rontye(), direct()}})
}

func compare(b *testing.B, r row) {
	n := testnet.New(b)
	origin := startOrigin(b, n)
	routes := make([]route, len(r.contenders))
	for i, c := range r.contenders {
		routes[i] = c.start(n, origin)
	}
	samples := make([][]float64, len(routes))
	for round := 0; b.Loop(); round++ {
		for turn := range routes {
			i := (round + turn) % len(routes) // nobody is always first
			samples[i] = append(samples[i], r.measure(b, n, routes[i]))
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, c := range r.contenders {
		b.ReportMetric(median(samples[i]), c.name+"-"+r.unit)
		if i > 0 {
			b.ReportMetric(median(samples[0])/median(samples[i]), r.contenders[0].name+"/"+c.name)
		}
	}
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// requestRate fetches 1 KiB for long enough that the handshakes do not count. One
// failed request spoils the figure, since refusing is quicker than relaying.
func requestRate(flags ...string) func(*testing.B, *testnet.Net, route) float64 {
	return func(b *testing.B, n *testnet.Net, r route) float64 {
		load := slices.Concat(r.prefix, []string{"wrk", "-t1", "-d8s"}, flags, []string{r.url + smallFile})
		out := n.Host.Run(load...).OK()
		_, after, _ := strings.Cut(out, "Requests/sec:")
		var rate float64
		if _, err := fmt.Sscan(after, &rate); err != nil || rate == 0 || strings.Contains(out, "Non-2xx") || strings.Contains(out, "Socket errors") {
			b.Fatalf("%q:\n%s", load, out)
		}
		return rate
	}
}

// wallTime is the median of many runs of a command, in milliseconds.
func wallTime(command ...string) func(*testing.B, *testnet.Net, route) float64 {
	return func(b *testing.B, n *testnet.Net, r route) float64 {
		var words []string
		for _, word := range slices.Concat(r.prefix, command) {
			words = append(words, strconv.Quote(word))
		}
		n.Host.Run("hyperfine", "--shell=none", "--warmup=3", "--runs=30", "--export-json=/tmp/times.json", strings.Join(words, " ")).OK()
		var times struct{ Results []struct{ Median float64 } }
		if err := json.Unmarshal([]byte(n.ReadFile("/tmp/times.json")), &times); err != nil {
			b.Fatal(err)
		}
		return times.Results[0].Median * 1000
	}
}
