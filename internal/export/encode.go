package export

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/internal/record"
)

// proto is a Protocol Buffers message. Field numbers below are those of
// opentelemetry/proto's logs.proto, resource.proto and common.proto.
type proto []byte

func (p proto) tag(field, wireType uint64) proto { return binary.AppendUvarint(p, field<<3|wireType) }

func (p proto) varint(field, v uint64) proto { return binary.AppendUvarint(p.tag(field, 0), v) }

func (p proto) time(field uint64, t time.Time) proto {
	return binary.LittleEndian.AppendUint64(p.tag(field, 1), uint64(t.UnixNano()))
}

func (p proto) message(field uint64, m proto) proto {
	return append(binary.AppendUvarint(p.tag(field, 2), uint64(len(m))), m...)
}

func (p proto) text(field uint64, s string) proto {
	return p.message(field, proto(strings.ToValidUTF8(s, "\uFFFD")))
}

func textValue(s string) proto { return proto{}.text(1, s) }

func keyValue(key string, value proto) proto { return proto{}.text(1, key).message(2, value) }

// anyValue encodes a field of a record, whose numbers are all whole.
func anyValue(v gjson.Result) proto {
	var items proto
	switch {
	case v.IsBool():
		return items.varint(2, v.Uint())
	case v.Type == gjson.Number:
		return items.varint(3, uint64(v.Int()))
	case v.IsArray():
		for _, item := range v.Array() {
			items = items.message(1, anyValue(item))
		}
		return proto{}.message(5, items)
	case v.IsObject():
		for key, item := range v.ForEach {
			items = items.message(1, keyValue(key.Str, anyValue(item)))
		}
		return proto{}.message(6, items)
	}
	return textValue(v.Str)
}

// logRecord encodes a line, or returns nil for one that is no event.
func logRecord(run string, l record.Line) proto {
	e := l.Event()
	if e == nil {
		return nil
	}
	const info, warn = 9, 13
	label, sentence := record.Describe(e)
	severity, name := uint64(info), "INFO"
	if label == strings.ToUpper(label) { // as FINDING and DENIED are
		severity, name = warn, "WARN"
	}
	p := proto{}.time(1, l.Time()).varint(2, severity).text(3, name).message(5, textValue(label+" "+sentence))
	p = p.message(6, keyValue("rontye.run", textValue(run)))
	for key, v := range gjson.ParseBytes(l).ForEach {
		if key.Str != "t" && key.Str != "run" {
			p = p.message(6, keyValue("rontye."+key.Str, anyValue(v)))
		}
	}
	return p.time(11, time.Now()).text(12, "rontye."+e.Type())
}

// exportRequest encodes an ExportLogsServiceRequest.
func exportRequest(attributes map[string]string, records []proto) proto {
	var resource proto
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		resource = resource.message(1, keyValue(key, textValue(attributes[key])))
	}
	scope := proto{}.message(1, proto{}.text(1, "rontye"))
	for _, r := range records {
		scope = scope.message(2, r)
	}
	return proto{}.message(1, proto{}.message(1, resource).message(2, scope))
}
