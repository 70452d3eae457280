package gateway

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rontye/rontye/flow"
)

// TestRealClients runs the clients that are installed, with only the variables
// of ClientTrust, against https://localhost.
func TestRealClients(t *testing.T) {
	r := newRig(t)
	r.serveHTTP(https, func(w http.ResponseWriter, _ *http.Request) { send(w, "reached") })
	front := r.listen(0).(*net.TCPListener)
	go func() {
		for c, err := front.AcceptTCP(); err == nil; c, err = front.AcceptTCP() {
			go r.g.ServeStream(flow.Stream{Conn: c, Dst: r.addr("127.0.0.1:443")})
		}
	}()
	url := "https://localhost:" + strconv.Itoa(front.Addr().(*net.TCPAddr).Port) + "/"
	trust := r.ca.ClientTrust(func(string) string { return "" }, t.TempDir())
	for _, f := range trust.Own {
		equal(t, os.WriteFile(f.Path, f.Data, 0o600), nil)
	}
	for name, args := range map[string][]string{
		"curl":         {"curl", "-sS"},
		"curl HTTP1.0": {"curl", "-sS", "--http1.0"},
		"curl upload":  {"curl", "-sS", "--http1.1", "-H", "Expect: 100-continue", "-d", "x"},
		"wget":         {"wget", "-qO-", "--ca-certificate", trust.Own[0].Path}, // GnuTLS reads no variable
		"node":         {"node", "-e", "fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))"},
		"python": {"python3", "-c", "import ssl, sys, urllib.request as u; c = ssl.create_default_context(); " +
			"c.verify_flags |= ssl.VERIFY_X509_STRICT; print(u.urlopen(sys.argv[1], context=c).read().decode(), end='')"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := exec.LookPath(args[0]); err != nil {
				t.Skip(args[0], "is not installed")
			}
			cmd := exec.CommandContext(t.Context(), args[0], append(args[1:], url)...)
			cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}, trust.Env...)
			out, err := cmd.CombinedOutput()
			equal(t, err, nil)
			equal(t, string(out), "reached")
		})
	}
}
