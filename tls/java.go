package tls

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"encoding/binary"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"golang.org/x/crypto/cryptobyte"
	"software.sslmate.com/src/go-pkcs12"
)

const (
	// jksMagic opens a Java key store of version 2. The count of entries follows.
	jksMagic = "\xfe\xed\xfe\xed\x00\x00\x00\x02"
	// jksTrusted marks an entry that is a root, and not a key.
	jksTrusted      = 2
	defaultPassword = "changeit"
)

// javaOptions returns the options that the variables give to each JVM.
func javaOptions(getenv func(string) string) []string {
	return strings.Fields(getenv("JAVA_TOOL_OPTIONS") + " " + getenv("JDK_JAVA_OPTIONS") + " " + getenv("_JAVA_OPTIONS"))
}

// javaTrustStore returns the store that options name, if any, and its password.
func javaTrustStore(options []string) (path, password string) {
	for _, option := range options {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "-Djavax.net.ssl.trustStore":
			path = strings.Trim(value, `"'`)
		case "-Djavax.net.ssl.trustStorePassword":
			password = strings.Trim(value, `"'`)
		}
	}
	return path, cmp.Or(password, defaultPassword)
}

// javaHostRoots returns the roots of the JDKs in use and of a store that the
// variables name. The system's store is left out: it is made from the bundle.
func javaHostRoots(getenv func(string) string) (roots [][]byte) {
	named, password := javaTrustStore(append(javaOptions(getenv), strings.Fields(getenv("MAVEN_OPTS")+" "+getenv("GRADLE_OPTS"))...))
	homes := []string{getenv("JAVA_HOME")}
	for _, dir := range filepath.SplitList(getenv("PATH")) {
		if java := existing([]string{filepath.Join(dir, "java")}); java != nil {
			homes = append(homes, filepath.Dir(filepath.Dir(java[0])))
			break
		}
	}
	stores := []string{named}
	for _, home := range homes {
		if filepath.IsAbs(home) {
			stores = append(stores, filepath.Join(home, "lib/security/cacerts"), filepath.Join(home, "jre/lib/security/cacerts"))
		}
	}
	for _, path := range existing(stores) {
		if !isSystemJavaStore(path) {
			store, _ := readWithRoom(path)
			found, _ := javaRoots(store, password)
			roots = append(roots, found...)
		}
	}
	return roots
}

func isSystemJavaStore(path string) bool {
	return strings.HasPrefix(path, "/etc/") && strings.HasSuffix(path, "/java/cacerts")
}

// javaRoots reads a JKS or PKCS #12 store that holds nothing but roots.
func javaRoots(store []byte, password string) (roots [][]byte, ok bool) {
	if rest, isJKS := bytes.CutPrefix(store, []byte(jksMagic)); isJKS {
		return jksRoots(rest)
	}
	for _, password := range []string{"", password} {
		if certs, err := pkcs12.DecodeTrustStore(store, password); err == nil {
			for _, c := range certs {
				roots = append(roots, c.Raw)
			}
			return roots, true
		}
	}
	return nil, false
}

func jksRoots(b []byte) (roots [][]byte, ok bool) {
	s := cryptobyte.String(b)
	var count uint32
	if !s.ReadUint32(&count) {
		return nil, false
	}
	for range count {
		var tag, size uint32
		var alias, kind cryptobyte.String
		var der []byte
		const date = 8
		if !s.ReadUint32(&tag) || tag != jksTrusted || !s.ReadUint16LengthPrefixed(&alias) || !s.Skip(date) ||
			!s.ReadUint16LengthPrefixed(&kind) || !s.ReadUint32(&size) || !s.ReadBytes(&der, int(size)) {
			return nil, false
		}
		roots = append(roots, der)
	}
	return roots, true
}

// jks writes a store that every Java reads, also where it expects PKCS #12.
func jks(roots [][]byte, password string) []byte {
	be := binary.BigEndian
	store := be.AppendUint32([]byte(jksMagic), uint32(len(roots)))
	for i, der := range roots {
		alias := "root-" + strconv.Itoa(i)
		store = be.AppendUint32(store, jksTrusted)
		store = append(be.AppendUint16(store, uint16(len(alias))), alias...)
		store = be.AppendUint64(store, 0) // the date
		store = append(store, "\x00\x05X.509"...)
		store = append(be.AppendUint32(store, uint32(len(der))), der...)
	}
	// The format's checksum is keyed by the password in UTF-16.
	var key []byte
	for _, unit := range utf16.Encode([]rune(password)) {
		key = be.AppendUint16(key, unit)
	}
	sum := sha1.Sum(slices.Concat(key, []byte("Mighty Aphrodite"), store))
	return append(store, sum[:]...)
}
