package record

import (
	"path/filepath"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/rontye/rontye/flow"
)

const (
	ellipsis   = "…"
	maxSegment = 16  // characters
	maxName    = 128 // bytes, as are the next two
	maxHost    = 253
	maxText    = 512
	maxItems   = 64
)

// privacy applies the rules on what a record may hold.
type privacy struct{ scrub func(string) string }

// value turns a pointer to an event, which is a flow.Event too, into the event.
func value(e flow.Event) flow.Event {
	if v := reflect.ValueOf(e); v.Kind() == reflect.Pointer {
		if plain, ok := v.Elem().Interface().(flow.Event); ok {
			return plain
		}
	}
	return e
}

func (p privacy) event(e flow.Event) flow.Event {
	switch e := value(e).(type) {
	case flow.Start:
		e.Command, e.Unrecorded = p.base(e.Command), p.text(e.Unrecorded, maxText)
		e.Seal.Why, e.Seal.Lacks = p.text(e.Seal.Why, maxText), p.list(e.Seal.Lacks, maxText)
		return e
	case flow.Lookup:
		e.Host, e.Who = p.text(e.Host, maxHost), p.who(e.Who)
		e.Rule, e.Hint = p.text(e.Rule, maxText), p.text(e.Hint, maxText)
		return e
	case flow.Connect:
		e.Host, e.Error, e.Who = p.text(e.Host, maxHost), p.text(e.Error, maxText), p.who(e.Who)
		e.Rule, e.Hint = p.text(e.Rule, maxText), p.text(e.Hint, maxText)
		return e
	case flow.Request:
		e.Method, e.Host, e.Who = p.method(e.Method), p.text(e.Host, maxHost), p.who(e.Who)
		e.Path, e.Rule, e.Hint = p.path(cutQuery(e.Path), false), p.text(e.Rule, maxText), p.hint(e.Hint, false)
		e.Error = p.text(e.Error, maxText)
		return e
	case flow.Model:
		e.Host, e.Model, e.Who = p.text(e.Host, maxHost), p.text(e.Model, maxName), p.who(e.Who)
		return e
	case flow.ToolCall:
		e.Agent, e.Subagent, e.Call = p.text(e.Agent, maxName), p.text(e.Subagent, maxName), p.text(e.Call, maxName)
		e.Name, e.Hosts, e.Rule = p.text(e.Name, maxName), p.list(e.Hosts, maxHost), p.text(e.Rule, maxText)
		return e
	case flow.Finding:
		if e.Host != "" { // so the path is a URL's
			e.Path = cutQuery(e.Path)
		}
		e.Method, e.Host, e.Who = p.method(e.Method), p.text(e.Host, maxHost), p.who(e.Who)
		e.Path, e.Why = p.path(e.Path, e.FromRule), p.text(e.Why, maxText)
		return e
	case flow.Unverified:
		e.Host, e.Why, e.Who = p.text(e.Host, maxHost), p.text(e.Why, maxText), p.who(e.Who)
		return e
	case flow.Denied:
		e.Path, e.Hint = p.path(e.Path, e.FromRule), p.hint(e.Hint, e.FromRule)
		e.Rule, e.Who = p.text(e.Rule, maxText), p.who(e.Who)
		return e
	case flow.Listen:
		e.Who = p.who(e.Who)
		return e
	case flow.Verdict:
		e.Categories, e.Why = p.list(e.Categories, maxName), p.text(e.Why, maxText)
		return e
	case Ask:
		return e.Private(p.scrub)
	case Answer:
		e.Host = p.path(e.Host, true)
		return e
	default:
		return e
	}
}

func (p privacy) who(w flow.Who) flow.Who {
	w.Exe, w.Agent, w.Subagent, w.Call = p.base(w.Exe), p.text(w.Agent, maxName), p.text(w.Subagent, maxName), p.text(w.Call, maxName)
	if n := len(w.Chain); n > maxItems { // both ends say more than the middle
		w.Chain = append(append(w.Chain[:maxItems/2:maxItems/2], ellipsis), w.Chain[n-maxItems/2+1:]...)
	}
	if w.Chain != nil {
		w.Chain = p.list(w.Chain, maxName)
	}
	return w
}

// scrubbed comes before any cut, which could leave part of a secret that
// Scrub no longer knows.
func (p privacy) scrubbed(s string) string {
	if p.scrub == nil || s == "" {
		return s
	}
	return p.scrub(s)
}

func (p privacy) text(s string, limit int) string { return bound(p.scrubbed(s), limit) }

func (p privacy) base(path string) string {
	_, name := filepath.Split(path)
	return p.text(name, maxName)
}

func (p privacy) method(s string) string {
	if len(s) > maxSegment {
		return ellipsis
	}
	return p.scrubbed(s)
}

// list never returns nil, so that an empty list is written as [].
func (p privacy) list(items []string, limit int) []string {
	out := make([]string, min(len(items), maxItems))
	for i := range out {
		out[i] = p.text(items[i], limit)
	}
	if len(items) > maxItems {
		out[maxItems-1] = ellipsis
	}
	return out
}

func (p privacy) path(s string, fromRule bool) string {
	if s = p.scrubbed(s); !fromRule {
		s = shorten(s)
	}
	return bound(s, maxText)
}

// hint treats all after a hint's first slash as the path that it repeats.
func (p privacy) hint(s string, fromRule bool) string {
	s = p.scrubbed(s)
	if i := strings.IndexByte(s, '/'); i >= 0 && !fromRule {
		s = s[:i] + shorten(s[i:])
	}
	return bound(s, maxText)
}

func cutQuery(path string) string {
	if i := strings.IndexAny(path, "?#"); i >= 0 {
		return path[:i]
	}
	return path
}

// shorten replaces each long segment, where tokens and data travel.
func shorten(path string) string {
	var out []byte
	kept, at := 0, 0
	for seg := range strings.SplitSeq(path, "/") {
		if len(seg) > maxSegment && utf8.RuneCountInString(seg) > maxSegment {
			out = append(append(out, path[kept:at]...), ellipsis...)
			kept = at + len(seg)
		}
		at += len(seg) + 1
	}
	if out == nil {
		return path
	}
	return string(out) + path[kept:]
}

func bound(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len(ellipsis)], "") + ellipsis
}
