package tls

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
)

// Trust is what a run applies so that its clients accept the CA.
type Trust struct {
	// System are the machine's bundles with the CA added, each
	// to be shown inside over its Path, which is an existing file with links resolved.
	System []File
	// Own are new files in the caller's folder, which Env points to.
	Own []File
	// Env holds NAME=value pairs that replace the host's.
	Env []string

	ca          []byte
	named       []string // files of roots that tools are set to use
	javaOptions []string
}

// File is a path and the content that it has inside the run. Files may share
// their Data.
type File struct {
	Path string
	Data []byte
}

// systemBundles are where Linux distributions, macOS and the BSDs keep roots.
func systemBundles() []string {
	return []string{
		"/etc/ssl/certs/ca-certificates.crt",
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
		"/etc/ssl/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem",
		"/etc/pki/tls/cacert.pem",
		"/etc/pki/tls/cert.pem",
		"/etc/ssl/cert.pem",
	}
}

// nodeVariable adds to a client's built-in roots, where the others replace them.
const nodeVariable = "NODE_EXTRA_CA_CERTS"

// bundleVariables each name a file of roots for some family of clients.
func bundleVariables() []string {
	return []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO",
		"CARGO_HTTP_CAINFO", "DENO_CERT", "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE", "HTTPLIB2_CA_CERTS",
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "CONDA_SSL_VERIFY",
		"HEX_CACERTS_PATH", "CODEX_CA_CERTIFICATE",
	}
}

// ClientTrust plans the trust of a run from the host's environment. It writes
// nothing. dir is the folder, as seen from inside, where the caller will put
// Own. A file that cannot be read is left out, as clients leave it out.
func (ca *CA) ClientTrust(getenv func(string) string, dir string) Trust {
	return clientTrust(ca.PEM(), getenv, dir, systemBundles())
}

func clientTrust(ca []byte, getenv func(string) string, dir string, bundles []string) Trust {
	system := existing(bundles)
	named := slices.DeleteFunc(namedFiles(getenv), func(path string) bool { return slices.Contains(system, path) })
	t := Trust{ca: ca, named: named, javaOptions: javaOptions(getenv)}
	for _, path := range system {
		if data, err := readWithRoom(path); err == nil {
			t.System = append(t.System, File{path, append(append(data, '\n'), ca...)})
		}
	}
	all := ca
	if len(t.System) > 0 {
		all = t.System[0].Data
	}
	extra := extraRoots(getenv, named, system)
	if len(extra) > 0 {
		all = slices.Concat(all, extra)
	}
	bundle := File{filepath.Join(dir, "ca-bundle.pem"), all}
	// Node parses its file at each start, so it gets only what it lacks.
	added := File{filepath.Join(dir, "ca-extra.pem"), slices.Concat(ca, certificates(getenv(nodeVariable)))}
	t.Own = []File{bundle, added}
	for _, name := range bundleVariables() {
		t.Env = append(t.Env, name+"="+bundle.Path)
	}
	t.Env = append(t.Env, nodeVariable+"="+added.Path)
	return t
}

// HostRoots returns the roots that the host trusts: the system's, which honour
// SSL_CERT_FILE and SSL_CERT_DIR, and the user's extra ones. It takes tens of
// milliseconds.
func HostRoots(getenv func(string) string) *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(extraRoots(getenv, namedFiles(getenv), nil))
	for _, der := range javaHostRoots(getenv) {
		if root, err := x509.ParseCertificate(der); err == nil {
			pool.AddCert(root)
		}
	}
	for _, dir := range filepath.SplitList(getenv("SSL_CERT_DIR")) {
		if dir == os.Getenv("SSL_CERT_DIR") {
			continue // SystemCertPool has read it
		}
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			pool.AppendCertsFromPEM(certificates(filepath.Join(dir, e.Name())))
		}
	}
	return pool
}

// extraRoots joins the named files and those that the user's variables name, less those in skip.
func extraRoots(getenv func(string) string, named, skip []string) []byte {
	paths := slices.Clone(named)
	for _, name := range append(bundleVariables(), nodeVariable) {
		if path := getenv(name); path != "" && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	var roots []byte
	for _, path := range existing(paths) {
		if !slices.Contains(skip, path) {
			roots = append(roots, certificates(path)...)
		}
	}
	return roots
}

// certificates returns only the certificates of a PEM file: people keep private
// keys in the same file, and those must not be copied into the run.
func certificates(path string) []byte {
	rest, _ := os.ReadFile(path)
	rest = bytes.TrimPrefix(rest, []byte("\ufeff"))
	var out bytes.Buffer
	for {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return out.Bytes()
		}
		if block.Type == "CERTIFICATE" || block.Type == "TRUSTED CERTIFICATE" {
			_ = pem.Encode(&out, block) // a Buffer takes every write
		}
	}
}

// readWithRoom reads a file so that appending a certificate copies nothing.
func readWithRoom(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var buf bytes.Buffer
	if info, err := f.Stat(); err == nil {
		buf.Grow(int(info.Size()) + 2048)
	}
	_, err = buf.ReadFrom(f)
	return buf.Bytes(), err
}

// existing resolves links, and drops repeats and what is not a regular file.
func existing(paths []string) []string {
	var found []string
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if path, err := filepath.EvalSymlinks(path); err == nil && !slices.Contains(found, path) {
			found = append(found, path)
		}
	}
	return found
}
