package record

import (
	"strconv"
	"strings"

	"github.com/rontye/rontye/flow"
)

// Requests and connections are nearly all of a long record, and a JSON decoder
// would take most of the time that reading it does. So a line that is plain, as a
// Writer's nearly always are, is only cut up.

// eachField reports whether the line is plain: no escapes, no spaces between
// tokens, and no nesting but lists of strings. Strings and lists come bare.
func eachField(l Line, field func(key, value string)) bool {
	rest, ok := strings.CutPrefix(string(l), `{"`)
	if !ok || strings.IndexByte(rest, '\\') >= 0 {
		return false
	}
	for {
		end := strings.IndexByte(rest, '"')
		if end < 0 || len(rest) < end+4 || rest[end+1] != ':' {
			return false
		}
		key, value := rest[:end], ""
		rest = rest[end+2:]
		switch rest[0] {
		case '"':
			value, rest, _ = strings.Cut(rest[1:], `"`)
		case '[':
			if value, rest, _ = strings.Cut(rest[1:], `]`); strings.Count(value, `"`) != 2*strings.Count(value, `","`)+2 {
				return false
			}
		default:
			for end = 0; end < len(rest) && ('0' <= rest[end] && rest[end] <= '9' || 'a' <= rest[end] && rest[end] <= 'z'); {
				end++
			}
			value, rest = rest[:end], rest[end:]
		}
		field(key, value)
		if len(rest) < 2 || rest[0] != ',' || rest[1] != '"' {
			return rest == "}\n"
		}
		rest = rest[2:]
	}
}

func integer(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64) // a field of another shape is skipped
	return n
}

func decodeRequest(l Line) flow.Event {
	var e flow.Request
	plain := eachField(l, func(key, v string) {
		switch key {
		case "method":
			e.Method = v
		case "host":
			e.Host = v
		case "port":
			e.Port = uint16(integer(v))
		case "path":
			e.Path = v
		case "status":
			e.Status = int(integer(v))
		case "bytes_up":
			e.BytesUp = integer(v)
		case "bytes_down":
			e.BytesDown = integer(v)
		case "rule":
			e.Rule = v
		case "hint":
			e.Hint = v
		case "stand_in":
			e.StandIn = v == "true"
		case "error":
			e.Error = v
		default:
			decodeWho(&e.Who, key, v)
		}
	})
	if !plain {
		return decode[flow.Request](l)
	}
	return e
}

func decodeConnect(l Line) flow.Event {
	var e flow.Connect
	plain := eachField(l, func(key, v string) {
		switch key {
		case "host":
			e.Host = v
		case "port":
			e.Port = uint16(integer(v))
		case "proto":
			e.Proto = flow.Proto(v)
		case "allowed":
			e.Allowed = v == "true"
		case "rule":
			e.Rule = v
		case "hint":
			e.Hint = v
		case "uninspected":
			e.Uninspected = v == "true"
		case "error":
			e.Error = v
		default:
			decodeWho(&e.Who, key, v)
		}
	})
	if !plain {
		return decode[flow.Connect](l)
	}
	return e
}

func decodeWho(w *flow.Who, key, v string) {
	switch key {
	case "pid":
		w.PID = int(integer(v))
	case "exe":
		w.Exe = v
	case "agent":
		w.Agent = v
	case "subagent":
		w.Subagent = v
	case "call":
		w.Call = v
	case "user":
		w.User = v
	case "source":
		w.Source = v
	case "chain":
		w.Chain = strings.Split(strings.TrimSuffix(strings.TrimPrefix(v, `"`), `"`), `","`)
	}
}
