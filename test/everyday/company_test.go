//go:build linux

package everyday

import (
	"context"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

const proxyPassword = "made-up-pa55"

// companyProxy needs a password, and alone knows that every name means origin.
func companyProxy(n *testnet.Net, origin *testnet.Origin) http.Handler {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return n.World.DialContext(ctx, network, net.JoinHostPort(origin.V4.String(), port))
	}
	plain := &httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: &http.Transport{DialContext: dial}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("dev:"+proxyPassword)) {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		if r.Method != http.MethodConnect {
			plain.ServeHTTP(w, r)
			return
		}
		up, err := dial(r.Context(), "tcp", r.Host)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer up.Close()
		down, _ := must2(http.NewResponseController(w).Hijack())
		defer down.Close()
		_, _ = io.WriteString(down, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(up, down); _ = up.(*net.TCPConn).CloseWrite() }()
		_, _ = io.Copy(down, up)
	})
}

func TestCompanyProxy(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"http://dev:" + proxyPassword + "@proxy.test:3128", "https://dev:" + proxyPassword + "@proxy.test:3129"} {
		t.Run(address[:5], func(t *testing.T) {
			n := network(t, "curl", "nc")
			terminating(n, "")
			root, underCompanyCA := companyCA("*.outside.test")
			proxyRoot, underProxyCA := companyCA("proxy.test")
			n.WriteFile(testnet.Home+"/company.pem", root+proxyRoot)
			origin := n.Origin().HTTP(80, testnet.Text("plain ")).HTTPS(443, testnet.Text("secure "), underCompanyCA).TCP(7000, nil)
			h := companyProxy(n, origin)
			proxy := n.Origin("proxy.test").HTTP(3128, h).HTTPS(3129, h, underProxyCA)
			n.Origin("near.test").Web(testnet.Text("direct "))

			r := n.Sealed(sh(`curl -sS http://a.outside.test https://a.outside.test https://near.test; echo raw | nc -N b.outside.test 7000
				echo bare | nc -N `+origin.V4.String()+` 7000; `+helper("h3")+` GET https://c.outside.test ''
				curl -sS https://denied.outside.test; env; cat /proc/[0-9]*/environ 2>/dev/null || :`), "--deny-host", "denied.outside.test").
				Setenv("HTTPS_PROXY="+address, "http_proxy="+address, "NO_PROXY=near.test", "npm_config_https_proxy="+address,
					"MAVEN_OPTS=-Dhttps.proxyPassword="+proxyPassword, "CURL_CA_BUNDLE="+testnet.Home+"/company.pem").Run()
			contains(t, r.OK(), "plain secure direct raw\nbare\nHTTP/3.0 200 secure", "rontye refused")
			if strings.Contains(r.String()+n.Record().String(), proxyPassword) {
				t.Errorf("the password shows:\n%v", r)
			}
			var asked []string
			for _, r := range proxy.Requests() {
				asked = append(asked, r.Host)
			}
			want := []string{"a.outside.test:80", "a.outside.test:443", "b.outside.test:7000", origin.V4.String() + ":7000", "c.outside.test:443"}
			if !slices.Equal(asked, want) {
				t.Errorf("the proxy was asked for %q", asked)
			}
		})
	}
}

func TestFailedProxyIsNotBypassed(t *testing.T) {
	n := network(t, "curl")
	origin := n.Origin("site.test").Web(testnet.Text("direct"))
	n.Origin("proxy.test").HTTP(3128, companyProxy(n, origin))
	for address, why := range map[string]string{"dev:wrong@proxy.test:3128": "answered 407", "proxy.test:9": "cannot be reached"} {
		if r := n.Sealed(sh("curl -sS https://site.test")).Setenv("HTTPS_PROXY=" + address).Run(); r.Code == 0 || origin.Conns() > 0 {
			t.Errorf("it got through: %v", r)
		}
		recorded(t, n, func(r flow.Request) bool { return strings.Contains(r.Error, why) })
	}
}

func TestToolThatIsSetToUseAProxy(t *testing.T) {
	n := network(t, "curl")
	n.Origin("site.test").Web(testnet.Text("the page "))
	denied := n.Origin("denied.test").Web(testnet.Text("forbidden"))
	proxy := n.Origin("proxy.test").HTTP(3128, companyProxy(n, denied))
	local := n.Loopback().HTTP(3128, companyProxy(n, denied))
	out := n.Sealed(sh(`for via in proxy.test:3128 127.0.0.1:3128; do
		curl -sS -x $via http://site.test https://site.test http://denied.test; ! curl -sS -x $via https://denied.test; done`),
		"--enforce", "--allow-host", "site.test").Run().OK()
	if strings.Count(out, "the page the page rontye refused") != 2 || denied.Conns()+proxy.Conns()+len(local.Requests()) > 0 {
		t.Errorf("got %q", out)
	}
	recorded(t, n, func(c flow.Connect) bool { return c.Host == "denied.test" && c.Port == 443 && !c.Allowed })
}
