package classify

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"

	"github.com/rontye/rontye/classify/jsontree"
)

// awsFramer reads Bedrock's binary event stream. A message is its total
// length, its headers' length, a checksum of those, the headers, the payload
// and a checksum of it all.
type awsFramer struct{}

const (
	awsPrelude  = 12
	awsChecksum = 4
	awsBytes    = 6 // the header types that state their length
	awsString   = 7
	// awsChunk is the event that carries another protocol's event in base64.
	awsChunk = "chunk"
)

func (awsFramer) next(buf []byte, eof bool) (frame, error) {
	if len(buf) < awsPrelude || uint64(len(buf)) < uint64(binary.BigEndian.Uint32(buf)) {
		if eof || len(buf) >= awsPrelude && !checksummed(buf[:awsPrelude]) {
			return frame{}, ErrFraming
		}
		return frame{}, nil
	}
	total, headers := int64(binary.BigEndian.Uint32(buf)), int64(binary.BigEndian.Uint32(buf[4:]))
	if total < awsPrelude+headers+awsChecksum || !checksummed(buf[:awsPrelude]) || !checksummed(buf[:total]) {
		return frame{}, ErrFraming
	}
	name, ok := awsEventType(buf[awsPrelude : awsPrelude+headers])
	if !ok {
		return frame{}, ErrFraming
	}
	f := frame{raw: buf[:total], name: name, data: buf[awsPrelude+headers : total-awsChecksum]}
	switch string(name) {
	case "": // an exception, which is no event of the model's
		f.data = []byte(`{"error":{}}`)
	case awsChunk:
		chunk, err := jsontree.Parse(f.data)
		if err != nil {
			return frame{}, err
		}
		if f.data, err = base64.StdEncoding.AppendDecode(nil, chunk.Get("bytes").Bytes()); err != nil {
			return frame{}, ErrFraming
		}
	}
	return f, nil
}

func checksummed(b []byte) bool {
	n := len(b) - awsChecksum
	return crc32.ChecksumIEEE(b[:n]) == binary.BigEndian.Uint32(b[n:])
}

func awsEventType(headers []byte) (event []byte, ok bool) {
	sizes := [...]int{0, 0, 1, 2, 4, 8, awsBytes: 2, awsString: 2, 8, 16}
	for len(headers) > 0 {
		n := 1 + int(headers[0])
		if len(headers) <= n || int(headers[n]) >= len(sizes) {
			return nil, false
		}
		name, kind, rest := headers[1:n], headers[n], headers[n+1:]
		size := sizes[kind]
		if (kind == awsBytes || kind == awsString) && len(rest) >= size {
			size += int(binary.BigEndian.Uint16(rest))
		}
		if len(rest) < size {
			return nil, false
		}
		if kind == awsString && string(name) == ":event-type" {
			event = rest[2:size]
		}
		headers = rest[size:]
	}
	return event, true
}

func (awsFramer) wrap(dst []byte, old frame, p payload) []byte {
	name, body := cmp.Or(p.name, string(old.name)), p.json
	switch string(old.name) {
	case "":
		return append(dst, old.raw...)
	case awsChunk:
		name, body = awsChunk, `{"bytes":"`+base64.StdEncoding.EncodeToString([]byte(body))+`"}`
	}
	var headers []byte
	for _, h := range [...][2]string{{":event-type", name}, {":content-type", "application/json"}, {":message-type", "event"}} {
		headers = append(append(append(headers, byte(len(h[0]))), h[0]...), awsString)
		headers = append(binary.BigEndian.AppendUint16(headers, uint16(len(h[1]))), h[1]...)
	}
	start := len(dst)
	dst = binary.BigEndian.AppendUint32(dst, uint32(awsPrelude+len(headers)+len(body)+awsChecksum))
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(headers)))
	dst = binary.BigEndian.AppendUint32(dst, crc32.ChecksumIEEE(dst[start:]))
	dst = append(append(dst, headers...), body...)
	return binary.BigEndian.AppendUint32(dst, crc32.ChecksumIEEE(dst[start:]))
}
