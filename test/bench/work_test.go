package bench_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"go/build"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rontye/rontye/internal/testnet"
)

// Real work, inside against outside. Each turn starts from nothing.

func BenchmarkNpmInstall(b *testing.B) {
	testnet.Need(b, "npm")
	compare(b, row{"ms", work(packages(200, 40), "rm -rf node_modules package-lock.json ~/.npm",
		"npm install --offline --no-audit --no-fund"), []contender{rontye(), direct()}})
}

func BenchmarkGoBuild(b *testing.B) {
	compare(b, row{"ms", work(func(n *testnet.Net) {
		n.WriteFile("go.mod", "module example.test/app\n")
		n.WriteFile("main.go", "package main\nimport \"encoding/json\"\nfunc main() { json.Marshal(1) }\n")
	}, "rm -rf ~/.cache/go-build", build.Default.GOROOT+"/bin/go build"), []contender{rontye(), direct()}})
}

func BenchmarkShortProcesses(b *testing.B) {
	compare(b, row{"ms", work(func(*testnet.Net) {}, "true", "for i in $(seq 10000); do /bin/true; done"), []contender{rontye(), direct()}})
}

func BenchmarkSearch(b *testing.B) {
	testnet.Need(b, "rg")
	compare(b, row{"ms", work(func(*testnet.Net) {}, "true", "rg -c 'func.*Mutex' "+build.Default.GOROOT+"/"), []contender{rontye(), direct()}})
}

func BenchmarkStartUpAmongManyFiles(b *testing.B) {
	testnet.Need(b, "hyperfine")
	start := wallTime("true")
	compare(b, row{"ms", func(b *testing.B, n *testnet.Net, r route) float64 {
		if !n.Exists("d1") {
			fill := n.Host.Command("sh", "-ec", "for d in $(seq 600); do mkdir d$d; (cd d$d; seq 500 | xargs touch); done")
			fill.Timeout = 10 * time.Minute
			fill.Run().OK()
		}
		return start(b, n, r)
	}, []contender{rontye(), direct()}})
}

// work times a script, in a project with a .env and an agent.lock.
func work(furnish func(*testnet.Net), reset, script string) func(*testing.B, *testnet.Net, route) float64 {
	return func(_ *testing.B, n *testnet.Net, r route) float64 {
		if !n.Exists("agent.lock") {
			n.WriteFile("agent.lock", "protect: [deploy, '**/*.pem']\n")
			n.WriteFile(".env", "API_KEY=made-up-Qm48vLx02Zr\n")
			furnish(n)
		}
		n.Host.Sh(reset + "; sync").OK()
		cmd := n.Host.Command(slices.Concat(r.prefix, []string{"sh", "-ec", script})...)
		cmd.Timeout = 10 * time.Minute
		start := time.Now()
		cmd.Run().OK()
		return float64(time.Since(start).Microseconds()) / 1000
	}
}

// packages makes a project that depends on tarballs of small files.
func packages(count, files int) func(*testnet.Net) {
	return func(n *testnet.Net) {
		var dependencies []string
		for p := range count {
			var buf bytes.Buffer
			zw := gzip.NewWriter(&buf)
			tw := tar.NewWriter(zw)
			add := func(name, text string) {
				// Writes to memory do not fail.
				_ = tw.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(text))})
				_, _ = tw.Write([]byte(text))
			}
			add("package.json", fmt.Sprintf(`{"name":"p%d","version":"1.0.0"}`, p))
			for f := range files {
				add(fmt.Sprintf("lib/%d/%d.js", f%5, f), strings.Repeat(fmt.Sprintf("exports.f%d = () => %d\n", f, p), 200))
			}
			tw.Close()
			zw.Close()
			n.WriteFile(fmt.Sprintf("tarballs/%d.tgz", p), buf.String())
			dependencies = append(dependencies, fmt.Sprintf(`"p%d":"file:tarballs/%[1]d.tgz"`, p))
		}
		n.WriteFile("package.json", `{"dependencies":{`+strings.Join(dependencies, ",")+`}}`)
	}
}
