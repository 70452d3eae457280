package record

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rontye/rontye/flow"
)

// Requests and connections are nearly all of a long record. Decoding them in
// one pass, without reflection, is several times as fast.

func decodeRequest(l Line) (e flow.Request) {
	gjson.Parse(string(l)).ForEach(func(key, v gjson.Result) bool {
		switch key.Str {
		case "method":
			e.Method = v.Str
		case "host":
			e.Host = v.Str
		case "port":
			e.Port = uint16(v.Num)
		case "path":
			e.Path = v.Str
		case "status":
			e.Status = int(v.Num)
		case "bytes_up":
			e.BytesUp = v.Int()
		case "bytes_down":
			e.BytesDown = v.Int()
		case "rule":
			e.Rule = v.Str
		case "hint":
			e.Hint = v.Str
		case "stand_in":
			e.StandIn = v.Bool()
		case "error":
			e.Error = v.Str
		default:
			decodeWho(&e.Who, key.Str, &v)
		}
		return true
	})
	return e
}

func decodeConnect(l Line) (e flow.Connect) {
	gjson.Parse(string(l)).ForEach(func(key, v gjson.Result) bool {
		switch key.Str {
		case "host":
			e.Host = v.Str
		case "port":
			e.Port = uint16(v.Num)
		case "proto":
			e.Proto = flow.Proto(v.Str)
		case "allowed":
			e.Allowed = v.Bool()
		case "rule":
			e.Rule = v.Str
		case "hint":
			e.Hint = v.Str
		case "uninspected":
			e.Uninspected = v.Bool()
		case "error":
			e.Error = v.Str
		default:
			decodeWho(&e.Who, key.Str, &v)
		}
		return true
	})
	return e
}

func decodeWho(w *flow.Who, key string, v *gjson.Result) {
	switch key {
	case "pid":
		w.PID = int(v.Int())
	case "exe":
		w.Exe = v.Str
	case "agent":
		w.Agent = v.Str
	case "subagent":
		w.Subagent = v.Str
	case "call":
		w.Call = v.Str
	case "chain":
		w.Chain = make([]string, 0, strings.Count(v.Raw, ",")+1)
		v.ForEach(func(_, name gjson.Result) bool {
			w.Chain = append(w.Chain, name.Str)
			return true
		})
	}
}
