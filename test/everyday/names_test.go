//go:build linux

package everyday

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/testnet"
)

func TestEncryptedClientHello(t *testing.T) {
	n := network(t)
	key := newECHKey()
	config := echConfig(key, "front.test")
	n.WriteFile("ech", string(config))
	origin := n.Origin("front.test", "hidden.test").HTTPS(443, testnet.Text("reached"), func(c *tls.Config) {
		c.EncryptedClientHelloKeys = []tls.EncryptedClientHelloKey{{Config: config, PrivateKey: key.Bytes()}}
	})
	client := testnet.Helper("ech", "front.test", "hidden.test", "ech")
	contains(t, n.Host.Run(client...).OK(), "reached")

	flags := []string{"--enforce", "--allow-host", "front.test"}
	n.Sealed(client, flags...).Run().Exits(1)
	n.WriteFile(testnet.Home+"/.rontye/config.toml", "[network]\npassthrough = ['front.test']\n")
	n.Sealed(client, flags...).Run().Exits(1)
	recorded(t, n, func(c flow.Connect) bool { return c.Rule == gateway.RuleECH })
	if origin.Conns() != 1 {
		t.Errorf("the origin saw %d connections", origin.Conns())
	}
}

func TestEncryptedDNS(t *testing.T) {
	n := network(t, "curl", "dig")
	resolver := n.Origin("dns.test").Web(testnet.Text("asked")).TCP(853, nil)
	n.Origin("allowed.test").Web(testnet.Text("the page"))
	denied := n.Origin("denied.test").Web(testnet.Text("forbidden"))
	out := n.Sealed(sh(`for h in allowed denied; do curl -sS --doh-url https://dns.test/dns-query https://$h.test/; done
		dig +https-get @dns.test get.denied.test TXT; dig +tls @dns.test tls.denied.test TXT; `+helper("dot")+` dns.test allowed.test
		curl -sS 'https://dns.test/resolve?name=json.denied.test'`),
		"--enforce", "--allow-host", "dns.test", "--allow-host", "allowed.test").Run().OK()
	contains(t, out, "the page", "28.64.0.", "rontye refused this request to denied.test")
	if strings.Count(out, "status: REFUSED") != 2 || resolver.Conns()+denied.Conns() > 0 || n.Queried("denied.test") {
		t.Errorf("something got out:\n%s", out)
	}
	for _, host := range []string{"denied.test", "get.denied.test", "tls.denied.test", "json.denied.test"} {
		recorded(t, n, func(l flow.Lookup) bool { return l.Host == host && !l.Allowed })
	}
}

func TestSearchList(t *testing.T) {
	n := network(t, "curl")
	replaceSystemFile(n, "/etc/resolv.conf", "nameserver "+testnet.DNSV4+"\nsearch corp.test\n")
	n.Origin("wiki.corp.test").Web(testnet.Text("the wiki"))
	denied := n.Origin("vault.corp.test", "a.b.corp.test").Web(testnet.Text("forbidden"))
	out := n.Sealed(sh("for h in wiki vault vault. a.b; do curl -sS http://$h/ || :; done"), "--enforce",
		"--allow-host", "wiki", "--allow-host", "vault", "--allow-host", "a.b", "--deny-host", "vault.corp.test", "--deny-host", "*.b.corp.test").Run().OK()
	contains(t, out, "the wiki", "rule: deny vault.corp.test")
	if denied.Conns() > 0 || n.Queried("vault.corp.test") || n.Queried("b.corp.test") {
		t.Errorf("something got out: %v", n.Queries())
	}
}
