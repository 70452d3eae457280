// Package testnet gives each end-to-end test a small internet of its own.
//
// The host side is a developer's machine: an ordinary user with an empty home,
// a project folder and a clean environment. Across a veth pair, the world side
// has DNS and the origins that the test registers. Nothing has a route out,
// and the machine's own namespaces are never changed.
//
//	func TestMain(m *testing.M) { testnet.Main(m, nil) }
//
//	func TestFetch(t *testing.T) {
//		t.Parallel()
//		n := testnet.New(t)
//		get := n.Origin("get.example.test").Web(testnet.Text("hello"))
//		out := n.Rontye("run", "--seal", "--", "curl", "https://get.example.test/").OK()
//		requests := testnet.Events[flow.Request](n.Record())
//		// Compare out, requests and get.Requests().
//	}
//
// The package compiles everywhere; off Linux, New skips the test.
package testnet

import (
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

// Paths as commands see them. Home and Project are outside the temp folder,
// which is writable in a run.
const (
	Home    = "/home/" + userName
	Project = Home + "/project"
	// Binary is the rontye under test, once Net.Install has run.
	Binary = binDir + "/rontye"
	// CAFile holds the test CA alone. The system bundle has it too.
	CAFile = "/home/shared/ca.pem"

	userName   = "dev"
	binDir     = "/home/shared/bin"
	helperPath = "/home/shared/helper"
)

// Fixed addresses. Origins get theirs from 198.51.100.0/24 and 2001:db8:1::/64.
const (
	HostV4 = "192.0.2.2"
	HostV6 = "2001:db8::2"
	DNSV4  = "192.0.2.1"
	DNSV6  = "2001:db8::1"
)

// Net is one test's network. It ends with the test.
type Net struct {
	// The two sides share their files and differ in their network.
	Host, World *Side

	contained bool
	t         testing.TB
	dir       string // backs the folders that are private to the network

	mu      sync.Mutex
	origins int
	names   map[string][]netip.Addr
	queries []Query
}

// New makes a network, or skips the test where the system cannot.
func New(t testing.TB) *Net {
	t.Helper()
	if err := usable(); err != nil {
		Missing(t, "no test network: %v", err)
	}
	n := &Net{t: t, contained: Contained(), names: map[string][]netip.Addr{}}
	var err error
	// t.TempDir can be too long for the address of a Unix socket.
	n.dir, err = os.MkdirTemp(process.dir, "net")
	n.must(err)
	t.Cleanup(func() { _ = os.RemoveAll(n.dir) })
	n.must(n.build())
	n.serveDNS()
	return n
}

// Path is where the test process finds a file that commands see under /home,
// /tmp, /var/tmp or /run. A relative name is taken from Project.
func (n *Net) Path(name string) string { return filepath.Join(n.dir, inside(name)) }

// WriteFile writes an executable file as the user, making its folders.
// A relative name is taken from Project.
func (n *Net) WriteFile(name, content string) {
	n.t.Helper()
	n.must(n.Host.AsUser(func() error {
		if err := os.MkdirAll(filepath.Dir(inside(name)), 0o755); err != nil {
			return err
		}
		return os.WriteFile(inside(name), []byte(content), 0o755)
	}))
}

// ReadFile reads a file that must exist. A relative name is taken from Project.
func (n *Net) ReadFile(name string) string {
	n.t.Helper()
	var data []byte
	n.must(n.Host.Do(func() (err error) {
		data, err = os.ReadFile(inside(name))
		return err
	}))
	return string(data)
}

// Exists reports whether there is such a file, folder or link.
func (n *Net) Exists(name string) bool {
	return n.Host.Do(func() error {
		_, err := os.Lstat(inside(name))
		return err
	}) == nil
}

func inside(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(Project, name)
}

func (n *Net) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("testnet: %v", err)
	}
}
