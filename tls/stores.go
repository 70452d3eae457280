package tls

import (
	"cmp"
	"encoding/base64"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Reading is a program's reading of a file.
type Reading struct {
	// Path has its links resolved, and Name is the base name that was opened.
	Path, Name string
	// Program returns the base name of the running binary, which for a script
	// is its interpreter, and the arguments.
	Program func() (binary string, args []string)
	Content func() ([]byte, error)
}

// Amend returns what a client is to read in place of a store of roots that no
// variable overrides: the same roots and the CA. For any other file it returns
// nil, at the cost of a few comparisons. A program that only copies such a store
// gets it as it is.
func (t Trust) Amend(r Reading) []byte {
	switch {
	case slices.Contains(t.named, r.Path):
		return t.amendPEM(r)
	case r.Name == "cacert.pem" && strings.HasSuffix(filepath.Dir(r.Path), "certifi"):
		if binary, _ := r.Program(); strings.HasPrefix(binary, "python") || strings.HasPrefix(binary, "pypy") {
			return t.amendPEM(r)
		}
	case mayBeJavaStore(r.Name):
		return t.amendJava(r)
	}
	return nil
}

func (t Trust) amendPEM(r Reading) []byte {
	content, err := r.Content()
	if err != nil {
		return nil
	}
	return slices.Concat(content, []byte("\n"), t.ca)
}

func mayBeJavaStore(name string) bool {
	switch filepath.Ext(name) {
	case ".jks", ".p12", ".pfx", ".pkcs12", ".keystore":
		return true
	}
	return strings.Contains(name, "cacerts") || strings.Contains(name, "truststore") || strings.Contains(name, "trustStore")
}

// amendJava serves Java, which reads no PEM variable, and whose own variable
// would make it print a line at each start.
func (t Trust) amendJava(r Reading) []byte {
	binary, args := r.Program()
	named, password := javaTrustStore(slices.Concat(t.javaOptions, args))
	standard := r.Name == "cacerts" || r.Name == "jssecacerts"
	// Any program can embed a JVM, and none has a reason to copy the system's store.
	if !isSystemJavaStore(r.Path) && (binary != "java" || !standard && filepath.Base(named) != r.Name) {
		return nil
	}
	content, err := r.Content()
	if err != nil {
		return nil
	}
	roots, ok := javaRoots(content, password)
	add := t.ca
	if !ok && !standard {
		return nil // it may hold the client's key too
	} else if !ok {
		add = t.Own[0].Data
	}
	return jks(append(roots, ders(add)...), password)
}

func ders(bundle []byte) (all [][]byte) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			all = append(all, block.Bytes)
		}
	}
	return all
}

// namedFiles returns the files of roots that the user's own settings name.
func namedFiles(getenv func(string) string) []string {
	paths := []string{getenv("npm_config_cafile"), getenv("NPM_CONFIG_CAFILE")}
	home := getenv("HOME")
	if !filepath.IsAbs(home) {
		return existing(paths)
	}
	config := cmp.Or(getenv("XDG_CONFIG_HOME"), home+"/.config")
	for _, setting := range [][2]string{
		{home + "/.npmrc", "cafile"}, {home + "/.curlrc", "cacert"}, {home + "/.wgetrc", "ca_certificate"},
		{home + "/.gitconfig", "sslcainfo"}, {config + "/git/config", "sslcainfo"},
		{home + "/.pip/pip.conf", "cert"}, {config + "/pip/pip.conf", "cert"}, {home + "/.cargo/config.toml", "cainfo"},
	} {
		text, _ := os.ReadFile(setting[0])
		for line := range strings.Lines(string(text)) {
			line = strings.TrimLeft(line, "\ufeff \t-")
			end := strings.IndexAny(line, "=: \t")
			if end < 0 || !strings.EqualFold(line[:end], setting[1]) {
				continue
			}
			path := strings.Trim(line[end:], "=: \t\r\n\"'")
			if rest, ok := strings.CutPrefix(path, "~/"); ok {
				path = filepath.Join(home, rest)
			}
			if filepath.IsAbs(path) {
				paths = append(paths, path)
			}
		}
	}
	return existing(paths)
}

// ChromiumPolicy returns a managed policy under which Chromium and its kin trust
// the CA. It also stops them sending a stand-in Encrypted ClientHello, which
// passthrough has to refuse.
func (t Trust) ChromiumPolicy() []byte {
	return []byte(`{"CACertificates":["` + base64.StdEncoding.EncodeToString(ders(t.ca)[0]) + `"],"EncryptedClientHelloEnabled":false}` + "\n")
}
