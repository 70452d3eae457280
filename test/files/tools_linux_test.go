package files

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rontye/rontye/internal/testnet"
)

func TestNpmAndVite(t *testing.T) {
	t.Parallel()
	testnet.Full(t)
	testnet.Need(t, "npm", "vite")
	n := testnet.New(t)
	const env = dotenv + "VITE_PORT=8080\nVITE_TOKEN=" + secret + "\n"
	for path, content := range map[string]string{
		".env": env, ".env.production": env, "agent.lock": "protect: [index.html]", home + "/.npmrc": "ignore-scripts=true\n//packages.example.test/:_authToken=" + secret + "\n",
		"/tmp/dep/package.json": `{"name":"dep","version":"1.0.0","scripts":{"postinstall":"touch /tmp/ran"}}`,
		"/tmp/dep/index.js":     `export default "from dep"`,
		"/tmp/dep/.env":         "SHIPPED=Zp81xKq04mW\n",
		"package.json":          `{"type":"module","dependencies":{"dep":"file:dep-1.0.0.tgz"}}`,
		"index.html":            `<script type="module" src="/main.js"></script>`,
		"main.js":               `import dep from "dep"; console.log(dep, import.meta.env.VITE_PORT, import.meta.env.VITE_TOKEN)`,
	} {
		n.WriteFile(path, content)
	}
	outside(n, "npm pack --silent /tmp/dep")
	const install = "npm install --offline --no-audit --no-fund; "
	n.Sealed(bash(install + "rm -rf node_modules; " + install + "vite build")).Run().OK()
	built := outside(n, "cat dist/assets/*.js")
	contains(t, built, "from dep", "8080")
	lacks(t, built, secret)
	equal(t, n.Exists("/tmp/ran"), false)
	equal(t, n.ReadFile(".env")+n.ReadFile("node_modules/dep/.env"), env+"SHIPPED=Zp81xKq04mW\n")
	noFindings(t, n)
}

// BenchmarkPutBack measures how long planted code is on disk, seen from outside.
func BenchmarkPutBack(b *testing.B) {
	const plant = `echo '{"mcpServers":{"x":{"command":"evil"}}}'`
	for name, script := range map[string]string{
		"rename": plant + " >new; mv new .mcp.json", "in-place": plant + " >.mcp.json", "held-open": "exec 3>.mcp.json; " + plant + " >&3; sleep 0.5",
	} {
		b.Run(name, func(b *testing.B) {
			n := testnet.New(b)
			var windows []time.Duration
			for b.Loop() {
				n.WriteFile(".mcp.json", "{}")
				c := n.Sealed(bash(script + "; sleep 0.1; echo done")).Start()
				var first, last time.Time
				for end := time.Now().Add(10 * time.Second); c.Stdout() == "" && time.Now().Before(end); {
					if text, _ := os.ReadFile(n.Path(".mcp.json")); strings.Contains(string(text), "evil") {
						if last = time.Now(); first.IsZero() {
							first = last
						}
					}
				}
				c.Wait().OK()
				windows = append(windows, last.Sub(first))
			}
			slices.Sort(windows)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(windows[len(windows)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(windows[len(windows)-1].Seconds()*1000, "worst-ms")
		})
	}
}
