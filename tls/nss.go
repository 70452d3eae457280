package tls

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// Attributes and values of PKCS #11, and of NSS's extension for trust.
const (
	ckaClass, ckaToken, ckaPrivate, ckaLabel, ckaValue     = 0x0, 0x1, 0x2, 0x3, 0x11
	ckaCertType, ckaIssuer, ckaSerial, ckaSubject, ckaID   = 0x80, 0x81, 0x82, 0x101, 0x102
	ckaServerAuth, ckaClientAuth, ckaCodeSigning, ckaEmail = 0xce536358, 0xce536359, 0xce53635a, 0xce53635b
	ckaStepUp, ckaSHA1, ckaMD5                             = 0xce536360, 0xce5363b4, 0xce5363b5

	ckoCertificate, ckoTrust    = "\x00\x00\x00\x01", "\xce\x53\x43\x53"
	cktDelegator, cktMustVerify = "\xce\x53\x43\x52", "\xce\x53\x43\x53"
)

// NSSFiles returns, by base name, an NSS database that has no key, needs no
// writing, and trusts the CA for servers.
func (t Trust) NSSFiles() map[string][]byte {
	return map[string][]byte{
		"cert9.db":   t.nssCertificates(),
		"key4.db":    sqlite("nssPrivate", "CREATE TABLE nssPrivate (id, a0)", nil),
		"pkcs11.txt": []byte("library=\nname=NSS Internal PKCS #11 Module\nNSS=Flags=internal,critical trustOrder=75 cipherOrder=100 slotParams=(1={slotFlags=[ECC,RSA,DSA,DH,RC2,RC4,DES,RANDOM,SHA1,MD5,MD2,SSL,TLS,AES,Camellia,SEED,SHA256,SHA512]})\n\n"),
	}
}

func (t Trust) nssCertificates() []byte {
	ca, err := x509.ParseCertificate(ders(t.ca)[0])
	if err != nil {
		return nil
	}
	serial, _ := asn1.Marshal(ca.SerialNumber) // an integer always encodes
	sha, md := sha1.Sum(ca.Raw), md5.Sum(ca.Raw)
	common := map[uint32]string{
		ckaToken: "\x01", ckaPrivate: "\x00", ckaLabel: ca.Subject.CommonName, ckaIssuer: string(ca.RawIssuer), ckaSerial: string(serial),
	}
	objects := []map[uint32]string{
		{ckaClass: ckoCertificate, ckaValue: string(ca.Raw), ckaCertType: "\x00\x00\x00\x00", ckaSubject: string(ca.RawSubject), ckaID: string(ca.SubjectKeyId)},
		{
			ckaClass: ckoTrust, ckaSHA1: string(sha[:]), ckaMD5: string(md[:]), ckaStepUp: "\x00",
			ckaServerAuth: cktDelegator, ckaClientAuth: cktMustVerify, ckaCodeSigning: cktMustVerify, ckaEmail: cktMustVerify,
		},
	}
	all := map[uint32]string{}
	for _, object := range objects {
		maps.Copy(object, common)
		maps.Copy(all, object)
	}
	schema := "CREATE TABLE nssPublic (id"
	rows := [][]cell{{integer(1)}, {integer(2)}}
	for _, attribute := range slices.Sorted(maps.Keys(all)) {
		schema += fmt.Sprintf(", a%x", attribute)
		for i, object := range objects {
			rows[i] = append(rows[i], blob(object[attribute]))
		}
	}
	return sqlite("nssPublic", schema+")", rows)
}

// cell is a value and its serial type in SQLite's file format. The zero cell is NULL.
type cell struct {
	kind int
	data string
}

func integer(n byte) cell { return cell{1, string([]byte{n})} }
func text(s string) cell  { return cell{13 + 2*len(s), s} }
func blob(s string) cell {
	if s == "" {
		return cell{}
	}
	return cell{12 + 2*len(s), s}
}

// sqlite writes a database of one table whose rows fit into one page. An engine
// would double the size of the binary.
func sqlite(table, schema string, rows [][]cell) []byte {
	const pageSize, headerSize, leaf = 4096, 100, 13
	be := binary.BigEndian
	varint := func(b []byte, n int) []byte {
		if n >= 0x80 {
			b = append(b, 0x80|byte(n>>7))
		}
		return append(b, byte(n&0x7f))
	}
	fill := func(page []byte, start int, rows [][]cell) {
		end := len(page)
		for i, row := range rows {
			var kinds, data []byte
			for _, c := range row {
				kinds, data = varint(kinds, c.kind), append(data, c.data...)
			}
			record := slices.Concat(varint(nil, len(kinds)+1), kinds, data)
			entry := append(varint(varint(nil, len(record)), i+1), record...)
			end -= len(entry)
			copy(page[end:], entry)
			be.PutUint16(page[start+8+2*i:], uint16(end))
		}
		page[start] = leaf
		be.PutUint16(page[start+3:], uint16(len(rows)))
		be.PutUint16(page[start+5:], uint16(end))
	}
	db := make([]byte, 2*pageSize)
	copy(db, "SQLite format 3\x00\x10\x00\x01\x01\x00\x40\x20\x20")
	db[31], db[47], db[59] = 2, 4, 1 // pages, schema format, UTF-8
	fill(db[:pageSize], headerSize, [][]cell{{text("table"), text(table), text(table), integer(2), text(schema)}})
	fill(db[pageSize:], 0, rows)
	return db
}
