//go:build linux

// Package everyday runs the tools of a working day inside the seal.
package everyday

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
	peek "github.com/rontye/rontye/tls"
)

func TestMain(m *testing.M) { testnet.Main(m, helpers()) }

// network starts a parallel test that needs these tools.
func network(t *testing.T, tools ...string) *testnet.Net {
	t.Helper()
	t.Parallel()
	testnet.Need(t, tools...)
	return testnet.New(t)
}

func sh(script string) []string { return []string{"bash", "-ec", script} }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func contains(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

// recorded fails the test unless a line of the newest record matches.
func recorded[E flow.Event](t *testing.T, n *testnet.Net, match func(E) bool) {
	t.Helper()
	if !slices.ContainsFunc(testnet.Events[E](n.Record()), match) {
		t.Errorf("no such %T in:\n%v", *new(E), n.Record())
	}
}

func decrypted(t *testing.T, n *testnet.Net, host string) {
	t.Helper()
	recorded(t, n, func(r flow.Request) bool { return r.Host == host && r.Status == 200 })
}

// heavy is network for a slow test. It also returns the folder of the tools that
// .ci/install keeps off the PATH, as they would hide the system's.
func heavy(t *testing.T, tools ...string) (*testnet.Net, string) {
	t.Helper()
	testnet.Full(t)
	prefix := cmp.Or(os.Getenv("RONTYE_TOOLS"), "/opt/rontye-tools") + "/everyday"
	if _, err := os.Stat(prefix + "/bin"); err != nil {
		testnet.Missing(t, "%v", err)
	}
	return network(t, tools...), prefix
}

// serveFolder serves a folder of the project.
func serveFolder(n *testnet.Net, dir string) http.Handler {
	return http.FileServer(http.Dir(n.Path(dir)))
}

// companyCA makes a root that the system does not trust, and returns it with a
// way to serve host under it.
func companyCA(host string) (root string, serve func(*tls.Config)) {
	ca := must(peek.NewCA())
	leaf := must(ca.Leaf(host, time.Now()))
	return string(ca.PEM()), func(c *tls.Config) { c.Certificates = []tls.Certificate{*leaf} }
}

// replaceSystemFile shows content at an existing path, on the host side alone.
func replaceSystemFile(n *testnet.Net, path, content string) {
	must(0, n.Host.Do(func() error {
		const source = "/home/shared/replacement"
		return errors.Join(os.WriteFile(source, []byte(content), 0o644), unix.Mount(source, path, "", unix.MS_BIND, ""))
	}))
}
