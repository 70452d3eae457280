//go:build linux

package everyday

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/testnet"
)

const (
	urllib    = `-c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())'`
	fetchInJS = `'fetch(process.env.URL).then(r => r.text()).then(console.log)'`
	javaFetch = `class Get { public static void main(String[] a) throws Exception {
		new java.net.URI(a[0]).toURL().openStream().transferTo(System.out); } }`
)

// client is a script that prints the page at $URL.
type client struct {
	name, tool, script string
	// bundled clients have roots of their own, and so need the environment.
	bundled bool
}

func (c client) try(t *testing.T, n *testnet.Net) {
	n.Origin("site.test").Web(testnet.Text("the page"))
	n.WriteFile("Get.java", javaFetch)
	script := c.script
	if !c.bundled {
		script += "; env -i " + c.script
	}
	out := n.Sealed(sh(script)).Setenv("URL=https://site.test/").Run().OK()
	if strings.Count(out, "the page") != strings.Count(script, c.script) {
		t.Errorf("got %q", out)
	}
	decrypted(t, n, "site.test")
}

func TestClientsTrustTheCA(t *testing.T) {
	t.Parallel()
	for _, c := range []client{
		{"curl", "curl", "curl -sS $URL", false},
		{"wget", "wget", "wget -nv -O- $URL", false},
		{"python", "python3", "python3 " + urllib + " $URL", false},
		{"go", "bash", helper("get") + " $URL", false},
		{"node", "node", "node -e " + fetchInJS, true},
		{"node with the system's roots", "node", `URL=$URL SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt "$(command -v node)" --use-openssl-ca -e ` + fetchInJS, false},
	} {
		t.Run(c.name, func(t *testing.T) { c.try(t, network(t, c.tool)) })
	}
}

func TestHeavyClientsTrustTheCA(t *testing.T) {
	t.Parallel()
	const requests = ` -c 'import sys, requests; print(requests.get(sys.argv[1]).text)' $URL`
	for _, c := range []client{
		{"requests", "python3", "/usr/bin/python3" + requests, false},
		{"requests with its own certifi", "bash", "PREFIX/bin/python3" + requests, false},
		{"certifi by name", "bash", `PREFIX/bin/python3 -c 'import sys, ssl, certifi, urllib.request as u
print(u.urlopen(sys.argv[1], context=ssl.create_default_context(cafile=certifi.where())).read())' $URL`, false},
		{"bun", "bun", "bun -e " + fetchInJS, true},
		{"deno", "bash", "DENO_NO_UPDATE_CHECK=1 PREFIX/bin/deno eval " + fetchInJS, true},
		{"java", "java", "/usr/bin/java Get.java $URL", false},
		{"unpacked JDK", "bash", "PREFIX/bin/java Get.java $URL", false},
		{"chromium", "chromium", "chromium --headless --dump-dom $URL", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			n, prefix := heavy(t, c.tool)
			c.script = strings.ReplaceAll(c.script, "PREFIX", prefix)
			c.try(t, n)
			if left := n.Host.Sh("find ~ -type f | grep -vE '^/home/dev/(project|.rontye|.cache)/' || :").OK(); left != "" {
				t.Errorf("left in the home folder: %s", left)
			}
		})
	}
}

func TestChromiumHeadlessShell(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]string{
		"bare home":    ":",
		"no database":  "mkdir -p ~/.local/share/other",
		"empty folder": "mkdir -p ~/.pki/nssdb",
		"own database": "mkdir -p ~/.pki/nssdb; certutil -N --empty-password -d sql:$HOME/.pki/nssdb",
	} {
		t.Run(name, func(t *testing.T) {
			n, _ := heavy(t, "chromium-headless-shell", "certutil")
			const list = "; find ~/.pki ~/.local/share -mindepth 1 -printf '%p %T@\\n' | sort"
			before := n.Host.Sh(setUp + list).OK()
			client{script: "chromium-headless-shell --dump-dom $URL", bundled: true}.try(t, n)
			if after := n.Host.Sh(":" + list).OK(); after != before {
				t.Errorf("before:\n%safter:\n%s", before, after)
			}
		})
	}
}

func TestChromiumToAPassedThroughHost(t *testing.T) {
	n, _ := heavy(t, "chromium")
	n.Origin("site.test").Web(testnet.Text("the page"))
	n.WriteFile(testnet.Home+"/.rontye/config.toml", "[network]\npassthrough = ['site.test']\n")
	contains(t, n.Sealed(sh("chromium --headless --ignore-certificate-errors --dump-dom https://site.test/")).Run().OK(), "the page")
}

func TestGitOverHTTPS(t *testing.T) {
	n := network(t, "git")
	n.Host.Sh(`git init -q src; cd src; echo kept >file; git add .; git -c user.name=a -c user.email=a@b.test commit -qm one; git update-server-info`).OK()
	n.Origin("git.test").Web(serveFolder(n, "src/.git"))
	contains(t, n.Sealed(sh("git clone -q https://git.test/ a; env -i git clone -q https://git.test/ b; cat a/file b/file")).Run().OK(), "kept\nkept")
	decrypted(t, n, "git.test")
}

func TestPackageManagers(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ tool, publish, install, want string }{
		{
			"npm", `mkdir package; echo '{"name":"leaf","version":"1.0.0"}' >package/package.json; tar czf leaf.tgz package`,
			`npm install --no-audit --no-update-notifier --registry https://packages.test/ https://packages.test/leaf.tgz; ls node_modules`, "leaf",
		},
		{
			"pip", `mkdir leaf-1.dist-info; cd leaf-1.dist-info; printf 'Metadata-Version: 2.1\nName: leaf\nVersion: 1\n' >METADATA
			printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL; touch RECORD; cd ..
			python3 -m zipfile -c leaf-1-py3-none-any.whl leaf-1.dist-info`,
			`for pip in pip $PREFIX/bin/pip; do $pip install --no-index --find-links https://packages.test/ --upgrade --target site leaf; done; ls site`, "leaf-1.dist-info",
		},
		{
			"bash", `mkdir -p leaf-1.0.0/src le/af; touch leaf-1.0.0/src/lib.rs; printf '[package]\nname="leaf"\nversion="1.0.0"\n' >leaf-1.0.0/Cargo.toml
			tar czf leaf.crate leaf-1.0.0; echo '{"dl":"https://packages.test/{crate}.crate"}' >config.json
			echo '{"name":"leaf","vers":"1.0.0","deps":[],"features":{},"cksum":"'$(sha256sum leaf.crate | cut -c-64)'"}' >le/af/leaf`,
			`export PATH=$PREFIX/bin:$PATH CARGO_REGISTRIES_OWN_INDEX=sparse+https://packages.test/; cargo new -q --vcs none app; cd app
			echo 'leaf = { version = "1", registry = "own" }' >>Cargo.toml; cargo fetch 2>&1`, "Downloaded leaf",
		},
		{
			"mvn", `mkdir -p test/leaf/1; echo '<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>leaf</artifactId>
			<version>1</version><packaging>pom</packaging></project>' >test/leaf/1/leaf-1.pom`,
			`echo '<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId><packaging>pom</packaging>
			<parent><groupId>test</groupId><artifactId>leaf</artifactId><version>1</version></parent>
			<repositories><repository><id>central</id><url>https://packages.test/</url></repository></repositories></project>' >pom.xml; mvn -B validate`, "BUILD SUCCESS",
		},
	} {
		t.Run(strings.Replace(c.tool, "bash", "cargo", 1), func(t *testing.T) {
			n, prefix := heavy(t, c.tool)
			n.Host.Sh("mkdir index; cd index; " + c.publish).OK()
			n.Origin("packages.test").Web(serveFolder(n, "index"))
			contains(t, n.Sealed(sh(c.install)).Setenv("PREFIX="+prefix).Run().OK(), c.want)
			decrypted(t, n, "packages.test")
		})
	}
}

// company serves one host to be decrypted and one to be passed through, under a
// root that only ~/company.pem holds.
func company(n *testnet.Net) {
	root, serve := companyCA("*.corp.test")
	n.Origin("wiki.corp.test", "pinned.corp.test").HTTPS(443, testnet.Text("inside"), serve)
	n.WriteFile(testnet.Home+"/company.pem", root)
	n.WriteFile(testnet.Home+"/.rontye/config.toml", "[network]\npassthrough = ['pinned.corp.test']\n")
}

func bothCompanyHosts(t *testing.T, n *testnet.Net, script string, env ...string) {
	t.Helper()
	out := n.Sealed(sh("for host in wiki pinned; do export URL=https://$host.corp.test/; " + script + "; done")).Setenv(env...).Run().OK()
	if strings.Count(out, "inside") != 2 {
		t.Errorf("got %q", out)
	}
	decrypted(t, n, "wiki.corp.test")
	recorded(t, n, func(c flow.Connect) bool { return c.Host == "pinned.corp.test" && c.Uninspected })
}

func TestOwnRootsKeepWorking(t *testing.T) {
	t.Parallel()
	const root = testnet.Home + "/company.pem"
	for _, c := range []struct{ tool, script, setting, value string }{
		{"python3", "python3 " + urllib + " $URL", "SSL_CERT_FILE", root},
		{"node", "node -e " + fetchInJS, "NODE_EXTRA_CA_CERTS", root},
		{"curl", "curl -sS $URL", ".curlrc", `cacert = "` + root + `"`},
		{"wget", "wget -nv -O- $URL", ".wgetrc", "ca_certificate=" + root},
	} {
		t.Run(c.setting, func(t *testing.T) {
			n := network(t, c.tool)
			company(n)
			var env []string
			if c.setting[0] == '.' {
				n.WriteFile(testnet.Home+"/"+c.setting, c.value+"\n")
			} else {
				env = []string{c.setting + "=" + c.value}
			}
			bothCompanyHosts(t, n, c.script, env...)
		})
	}
}

func TestOwnJavaRootsKeepWorking(t *testing.T) {
	t.Parallel()
	const keytool = "$JDK/bin/keytool -importcert -noprompt -file ~/company.pem "
	for _, c := range []struct{ name, make, options string }{
		{"JKS", "rm $STORE; " + keytool + "-storetype JKS -storepass changeit -keystore $STORE", ""},
		{"PKCS12", keytool + "-storepass changeit -keystore $STORE", ""},
		{"named", keytool + "-storepass made-up -keystore ~/own.p12", "-Djavax.net.ssl.trustStore=" + testnet.Home + "/own.p12 -Djavax.net.ssl.trustStorePassword=made-up"},
	} {
		t.Run(c.name, func(t *testing.T) {
			n, prefix := heavy(t)
			company(n)
			n.WriteFile("Get.java", javaFetch)
			const jdk = testnet.Home + "/jdk"
			// A JDK of the user's own: only what tells Java its home is copied.
			const sum = "cat ~/jdk/lib/security/cacerts | sha256sum"
			before := n.Host.Command(sh(`cp -rs $JDK ~/jdk; for f in bin/java lib/libjli.so lib/server/libjvm.so lib/security/cacerts; do
				cp --remove-destination $JDK/$f ~/jdk/$f; done; `+c.make+"; "+sum)...).
				Setenv("JDK="+prefix+"/lib/jvm", "STORE="+jdk+"/lib/security/cacerts").Run().OK()
			bothCompanyHosts(t, n, "$JAVA_HOME/bin/java Get.java $URL", "JAVA_HOME="+jdk, "JAVA_TOOL_OPTIONS="+c.options, "LD_LIBRARY_PATH="+prefix+"/lib")
			contains(t, n.Host.Sh(sum).OK(), before)
		})
	}
}

func TestSystemBundleIsUnchanged(t *testing.T) {
	n := network(t)
	const sum = "cat /etc/ssl/certs/ca-certificates.crt | sha256sum"
	before := n.Host.Sh(sum).OK()
	in, stdin := io.Pipe()
	c := n.Sealed(sh(sum + "; cat"))
	c.Stdin = in
	c.Start().WaitOutput("-")
	if during := n.Host.Sh(sum).OK(); during != before || c.Stdout() == before {
		t.Errorf("before: %sduring: %sinside: %s", before, during, c.Stdout())
	}
	stdin.Close()
	c.Wait().OK()
}

func namesPassthrough(hint string) bool { return strings.Contains(hint, `passthrough = ["site.test"]`) }

func TestClientThatRejectsTheCA(t *testing.T) {
	t.Parallel()
	for tool, script := range map[string]string{
		"curl":    "curl -sS --capath /none --cacert " + testnet.CAFile + " $URL",
		"python3": "SSL_CERT_DIR=/none SSL_CERT_FILE=" + testnet.CAFile + " python3 " + urllib + " $URL",
		"node":    `node -e 'require("https").get(process.env.URL, {ca: fs.readFileSync("` + testnet.CAFile + `")}, r => r.pipe(process.stdout))'`,
	} {
		t.Run(tool, func(t *testing.T) {
			n := network(t, tool)
			site := n.Origin("site.test").Web(testnet.Text("the page"))
			run := func() testnet.Result {
				return n.Sealed(sh(script + " || " + script)).Setenv("URL=https://site.test/").Run()
			}
			if r := run(); r.Code == 0 || site.Conns() > 0 {
				t.Errorf("it got through: %v", r)
			}
			recorded(t, n, func(c flow.Connect) bool { return strings.Contains(c.Error, "CA") && namesPassthrough(c.Hint) })
			n.WriteFile(testnet.Home+"/.rontye/config.toml", "[network]\npassthrough = ['site.test']\n")
			contains(t, run().OK(), "the page")
		})
	}
}

func TestOriginThatWantsAClientCertificate(t *testing.T) {
	n := network(t, "curl")
	for port, version := range map[uint16]uint16{443: tls.VersionTLS13, 8443: tls.VersionTLS12} {
		origin := n.Origin(fmt.Sprint(port, ".site.test"))
		origin.HTTPS(port, http.NotFoundHandler(), func(c *tls.Config) { c.ClientAuth, c.MaxVersion = tls.RequireAnyClientCert, version })
	}
	cert, key := testnet.PEM(testnet.SelfSigned("dev.test"))
	n.WriteFile("client.crt", cert+key)
	script := sh(`for port in 443 8443; do for v in --http1.1 --http2; do curl -s $v --cert client.crt https://$port.site.test:$port/ || :; done; done`)
	n.Sealed(script).Run().OK()
	requests := testnet.Events[flow.Request](n.Record())
	for _, r := range requests {
		contains(t, r.Error+r.Hint, "client certificate", "passthrough")
	}
	if len(requests) != 4 {
		t.Errorf("got:\n%v", n.Record())
	}
	n.WriteFile(testnet.Home+"/.rontye/config.toml", "[network]\npassthrough = ['*.site.test']\n")
	contains(t, n.Sealed(script).Run().OK(), strings.Repeat("404 page not found\n", 4))
}

func TestUserFromADirectoryService(t *testing.T) {
	n := network(t)
	replaceSystemFile(n, "/etc/passwd", "nobody:x:65534:65534::/:/bin/false\n")
	contains(t, n.Sealed(sh("id -un; getent passwd $UID")).Run().OK(), "dev\n", ":"+testnet.Home+":/bin/bash")
}
