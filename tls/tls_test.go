package tls

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"
	"software.sslmate.com/src/go-pkcs12"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func write(t *testing.T, name string, data []byte) string {
	path := filepath.Join(must(filepath.EvalSymlinks(t.TempDir())), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func clientHello() []byte {
	near, far := net.Pipe()
	defer far.Close()
	go tls.Client(near, &tls.Config{ServerName: "a.test", NextProtos: []string{"h2"}}).Handshake() //nolint:errcheck // never answered
	buf := make([]byte, 16<<10)
	return buf[:must(far.Read(buf))]
}

func TestHelloAcrossRecordsAndReads(t *testing.T) {
	record := clientHello()
	rapid.Check(t, func(t *rapid.T) {
		var split []byte
		for part := range slices.Chunk(record[5:], rapid.IntRange(1, len(record)).Draw(t, "record size")) {
			split = append(append(split, 0x16, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
		}
		hello, raw, err := ReadHello(iotest.OneByteReader(bytes.NewReader(split)))
		if err != nil || hello.ServerName != "a.test" || !slices.Equal(hello.Protocols, []string{"h2"}) || !bytes.Equal(raw, split) {
			t.Fatalf("got %+v, %v", hello, err)
		}
	})
}

func FuzzReadHello(f *testing.F) {
	f.Add(clientHello())
	f.Fuzz(func(t *testing.T, b []byte) {
		r := bytes.NewReader(b)
		if _, raw, _ := ReadHello(r); !bytes.Equal(append(raw, must(io.ReadAll(r))...), b) {
			t.Error("bytes were lost")
		}
	})
}

func TestLeaves(t *testing.T) {
	ca, now := must(NewCA()), time.Now()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.PEM())
	for _, host := range []string{"a.test", "under_score.test", strings.Repeat("a.", 60) + "test", "192.0.2.1", "2001:db8::1"} {
		first := must(ca.Leaf(host, now))
		if must(ca.Leaf(host, now)) != first {
			t.Errorf("%s is not cached", host)
		}
		for _, at := range []time.Time{now, now.Add(2 * leafLife)} {
			if _, err := must(ca.Leaf(host, at)).Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: at}); err != nil {
				t.Errorf("%s: %v", host, err)
			}
		}
	}
}

// Python 3.13 verifies with these flags of OpenSSL.
func TestStrictVerifier(t *testing.T) {
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip("openssl is not installed")
	}
	ca := must(NewCA())
	leaf := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(ca.Leaf("a.test", time.Now())).Leaf.Raw})
	out, err := exec.Command("openssl", "verify", "-x509_strict", "-purpose", "sslserver",
		"-CAfile", write(t, "ca.pem", ca.PEM()), write(t, "leaf.pem", leaf)).CombinedOutput()
	if err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestClientTrust(t *testing.T) {
	ca, system, company, node := must(NewCA()).PEM(), must(NewCA()).PEM(), must(NewCA()), must(NewCA()).PEM()
	bundle := write(t, "system.pem", bytes.TrimSpace(system))
	key := "-----BEGIN PRIVATE KEY-----\nbWFkZSB1cA==\n-----END PRIVATE KEY-----\n"
	saved := "\ufeff" + strings.ReplaceAll(string(company.PEM())+key, "\n", "\r\n")
	env := map[string]string{
		"SSL_CERT_FILE": write(t, "company.pem", []byte(saved)), nodeVariable: write(t, "node.pem", node),
		"CURL_CA_BUNDLE": bundle, "PIP_CERT": "/no/such/file",
	}
	getenv := func(name string) string { return env[name] }
	trust := clientTrust(ca, getenv, "inside", []string{"/no/such/bundle", bundle, bundle})

	files := slices.Concat(trust.System, trust.Own)
	want := []File{
		{bundle, slices.Concat(system, ca)},
		{filepath.Join("inside", "ca-bundle.pem"), slices.Concat(system, ca, company.PEM(), node)},
		{filepath.Join("inside", "ca-extra.pem"), slices.Concat(ca, node)},
	}
	if !slices.EqualFunc(files, want, func(a, b File) bool { return a.Path == b.Path && bytes.Equal(a.Data, b.Data) }) {
		t.Errorf("got %s\nwant %s", files, want)
	}
	if !slices.Contains(trust.Env, "SSL_CERT_FILE="+want[1].Path) || !slices.Contains(trust.Env, nodeVariable+"="+want[2].Path) {
		t.Errorf("got %q", trust.Env)
	}
	if _, err := must(company.Leaf("a.test", time.Now())).Leaf.Verify(x509.VerifyOptions{Roots: HostRoots(getenv)}); err != nil {
		t.Errorf("the user's root is not trusted upstream: %v", err)
	}
}

func TestJavaReadsTheStore(t *testing.T) {
	if _, err := exec.LookPath("keytool"); err != nil {
		t.Skip("Java is not installed")
	}
	ca, other := must(NewCA()), must(NewCA())
	extended := Trust{ca: ca.PEM()}.Amend(reading("java", "cacerts", jks([][]byte{other.cert.Raw}, defaultPassword)))
	out, err := exec.Command("keytool", "-list", "-v", "-storepass", "changeit", "-keystore", write(t, "cacerts", extended)).CombinedOutput()
	for _, want := range []*CA{ca, other} {
		if err != nil || !bytes.Contains(out, []byte(want.cert.Subject.CommonName)) {
			t.Errorf("%v: %s", err, out)
		}
	}
}

func reading(binary, name string, content []byte, args ...string) Reading {
	return Reading{
		Path: filepath.Join("site-packages", "certifi", name), Name: name,
		Program: func() (string, []string) { return binary, args },
		Content: func() ([]byte, error) { return content, nil },
	}
}

func TestAmend(t *testing.T) {
	ca, own := must(NewCA()), must(NewCA())
	trust := clientTrust(ca.PEM(), func(string) string { return "" }, "inside", nil)
	certs := []*x509.Certificate{own.cert}
	both := [][]byte{own.cert.Raw, ca.cert.Raw}
	options := []string{"-Djavax.net.ssl.trustStore=/x/own.p12", "-Djavax.net.ssl.trustStorePassword=made-up"}
	locked := must(pkcs12.Modern.EncodeTrustStore(certs, "made-up"))
	for name, c := range map[string]struct {
		r    Reading
		want []byte
	}{
		"PKCS #12":        {reading("java", "cacerts", must(pkcs12.Passwordless.EncodeTrustStore(certs, ""))), jks(both, defaultPassword)},
		"named store":     {reading("java", "own.p12", locked, options...), jks(both, "made-up")},
		"another store":   {reading("java", "other.p12", locked, options...), nil},
		"store with keys": {reading("java", "own.p12", must(pkcs12.Modern.Encode(own.key, own.cert, nil, "made-up")), options...), nil},
		"unknown format":  {reading("java", "cacerts", []byte("0")), jks(both[1:], defaultPassword)},
		"keytool":         {reading("keytool", "cacerts", jks(both[:1], defaultPassword)), nil},
		"certifi":         {reading("python3.13", "cacert.pem", own.PEM()), slices.Concat(own.PEM(), []byte("\n"), ca.PEM())},
		"copied certifi":  {reading("cp", "cacert.pem", own.PEM()), nil},
	} {
		if got := trust.Amend(c.r); !bytes.Equal(got, c.want) {
			t.Errorf("%s: got %d bytes, want %d", name, len(got), len(c.want))
		}
	}
}

func FuzzJKS(f *testing.F) {
	f.Add(jks([][]byte{[]byte("one"), []byte("two")}, "x"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if !bytes.HasPrefix(b, []byte(jksMagic)) {
			return
		}
		roots, _ := javaRoots(b, "")
		if again, ok := javaRoots(jks(roots, ""), ""); !ok || !slices.EqualFunc(roots, again, bytes.Equal) {
			t.Errorf("got %q, want %q", again, roots)
		}
	})
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		must(NewCA()).ClientTrust(func(string) string { return "" }, "inside")
	}
}
