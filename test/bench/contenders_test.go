package bench_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rontye/rontye/internal/testnet"
)

const (
	originHost = "origin.test"
	smallFile  = "/1k"
)

// A contender is one way from the host side to the origin.
type contender struct {
	name  string
	start func(*testnet.Net, *testnet.Origin) route
}

type route struct {
	prefix []string // goes before the command that is measured
	url    string   // where that command finds the origin
}

func direct() contender {
	return contender{"direct", func(*testnet.Net, *testnet.Origin) route { return route{url: "https://" + originHost} }}
}

// rontye has everything on that is on by default.
func rontye() contender {
	return contender{"rontye", func(n *testnet.Net, _ *testnet.Origin) route {
		n.Install()
		return route{[]string{testnet.Binary, "run", "--seal", "--"}, "https://" + originHost}
	}}
}

// nginx decrypts, verifies the origin and keeps its connections, as rontye
// does. It writes no log.
func nginx() contender {
	return contender{"nginx", func(n *testnet.Net, origin *testnet.Origin) route {
		const address = "127.0.0.1:8443"
		startNginx(n, n.Host, "proxy", "auto", address, fmt.Sprintf(`
			location / { proxy_pass https://origin; }
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_ssl_protocols TLSv1.3;
			proxy_ssl_name %s;
			proxy_ssl_server_name on;
			proxy_ssl_verify on;
			proxy_ssl_trusted_certificate %s;`, originHost, testnet.CAFile),
			fmt.Sprintf(`upstream origin { server %s:443; keepalive 64; keepalive_requests 1000000; }`, origin.V4))
		return route{url: "https://" + address}
	}}
}

// startOrigin serves files with nginx, which leaves most of the CPU to the contenders.
func startOrigin(b *testing.B, n *testnet.Net) *testnet.Origin {
	testnet.Need(b, "nginx")
	origin := n.Origin()
	n.Resolve(originHost, origin.V4)
	n.WriteFile("/tmp/www"+smallFile, strings.Repeat("x", 1024))
	startNginx(n, n.World, "origin", "1", origin.V4.String()+":443", "root /tmp/www; open_file_cache max=16;", "")
	return origin
}

func startNginx(n *testnet.Net, side *testnet.Side, name, workers, address, server, upstream string) {
	dir := "/tmp/nginx-" + name
	cert, key := testnet.PEM(testnet.Certificate(originHost))
	n.WriteFile(dir+"/tls.pem", cert+key)
	n.WriteFile(dir+"/nginx.conf", fmt.Sprintf(`
		daemon off; pid nginx.pid; worker_processes %s;
		events {}
		http {
			access_log off;
			client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
			uwsgi_temp_path temp; scgi_temp_path temp;
			keepalive_requests 1000000;
			ssl_protocols TLSv1.3; ssl_certificate tls.pem; ssl_certificate_key tls.pem;
			ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
			%s
			server { listen %s ssl reuseport; %s }
		}`, workers, upstream, address, server))
	cmd := side.Command("nginx", "-e", "stderr", "-p", dir, "-c", "nginx.conf", "-g", "error_log stderr notice;")
	cmd.Timeout = 30 * time.Minute
	cmd.Start().WaitOutput("start worker process")
}
