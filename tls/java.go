package tls

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"path/filepath"
	"strconv"
)

// jksMagic opens a Java key store of version 2. The count of entries follows.
const jksMagic = "\xfe\xed\xfe\xed\x00\x00\x00\x02"

// javaStores lists the trust stores of the system and of the JDKs in use. Java
// reads no PEM variable, and its own variable makes it print a line at each start.
func javaStores(getenv func(string) string) []string {
	stores := []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"}
	homes := []string{getenv("JAVA_HOME")}
	for _, dir := range filepath.SplitList(getenv("PATH")) {
		if java := existing([]string{filepath.Join(dir, "java")}); java != nil {
			homes = append(homes, filepath.Dir(filepath.Dir(java[0])))
			break
		}
	}
	for _, home := range homes {
		if filepath.IsAbs(home) {
			stores = append(stores, filepath.Join(home, "lib/security/cacerts"), filepath.Join(home, "jre/lib/security/cacerts"))
		}
	}
	return existing(stores)
}

// javaStore returns the store at path with the CA added. One in another format
// than JKS is replaced by a JKS of the bundle, which every Java reads too.
func javaStore(path string, ca, bundle []byte) []byte {
	const head = len(jksMagic) + 4
	store, _ := readWithRoom(path)
	add := ca
	if bytes.HasPrefix(store, []byte(jksMagic)) && len(store) >= head+sha1.Size {
		store = store[:len(store)-sha1.Size]
	} else {
		store, add = []byte(jksMagic+"\x00\x00\x00\x00"), bundle
	}
	be := binary.BigEndian
	count := be.Uint32(store[len(jksMagic):])
	for block, rest := pem.Decode(add); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		const trustedCertificate = 2
		count++
		alias := "rontye-" + strconv.Itoa(int(count))
		store = be.AppendUint32(store, trustedCertificate)
		store = append(be.AppendUint16(store, uint16(len(alias))), alias...)
		store = be.AppendUint64(store, 0) // the date
		store = append(store, "\x00\x05X.509"...)
		store = append(be.AppendUint32(store, uint32(len(block.Bytes))), block.Bytes...)
	}
	be.PutUint32(store[len(jksMagic):], count)
	// The format's checksum, keyed by Java's default password in UTF-16.
	sum := sha1.New()
	sum.Write([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"))
	sum.Write(store)
	return sum.Sum(store)
}
