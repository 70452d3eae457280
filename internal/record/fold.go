package record

import (
	"fmt"
	"net/http"

	"github.com/rontye/rontye/flow"
)

// folder keeps a day's run readable. Of a host's routine traffic, and of a
// denial that repeats, it lets the first line through and counts the rest.
type folder struct {
	piles map[pileKey]*pile
	due   []*pile // those with a count
	// opening holds a host's first connection back, as its request says more.
	opening []*pile
}

type pileKey struct{ kind, subject, why string }

type pile struct {
	first flow.Event
	host  string // set for routine traffic
	shown bool
	isDue bool
	// modelCalls is the number of requests that a model line has stood for.
	modelCalls int
	totals
}

type totals struct {
	repeats, requests, failed, connections int
	up, down                               int64
}

func (f *folder) pile(key pileKey, e flow.Event) *pile {
	p := f.piles[key]
	if p == nil {
		if f.piles == nil {
			f.piles = map[pileKey]*pile{}
		}
		p = &pile{first: e}
		f.piles[key] = p
	}
	return p
}

func (f *folder) traffic(host string, e flow.Event) *pile {
	p := f.pile(pileKey{subject: host}, e)
	p.host = host
	return p
}

// takes reports whether the event is folded away.
func (f *folder) takes(e flow.Event) bool {
	if !Routine(e) {
		if m, ok := e.(flow.Model); ok {
			p := f.traffic(m.Host, e)
			p.shown = true
			p.modelCalls++
		}
		key, repeatable := repeatKey(e)
		return repeatable && f.repeat(key, e)
	}
	switch v := e.(type) {
	case flow.Connect:
		p := f.traffic(v.Host, e)
		if p.connections++; !p.shown && p.connections == 1 {
			p.first, f.opening = e, append(f.opening, p)
			return true
		}
		return f.count(p)
	case flow.Request:
		p := f.traffic(v.Host, e)
		if p.connections = 0; !p.shown {
			p.shown = true
			return false
		} else if p.modelCalls > 0 && v.Method == http.MethodPost && v.Status < 400 {
			p.modelCalls--
			return true
		}
		p.requests, p.up, p.down = p.requests+1, p.up+v.BytesUp, p.down+v.BytesDown
		if v.Status >= 400 {
			p.failed++
		}
		return f.count(p)
	case flow.Lookup:
		return f.repeat(pileKey{kind: "lookup", subject: v.Host}, e)
	}
	return f.repeat(pileKey{kind: e.Type()}, e)
}

// repeatKey is the same for events that say the same.
func repeatKey(e flow.Event) (pileKey, bool) {
	switch v := e.(type) {
	case flow.Lookup:
		return pileKey{e.Type(), v.Host, v.Rule}, true
	case flow.Connect:
		return pileKey{e.Type(), hostPort(v.Host, v.Port), v.Rule + v.Error}, true
	case flow.Request:
		return pileKey{e.Type(), v.Method + " " + v.Host + v.Path, v.Rule + v.Error + v.Hint}, true
	case flow.Denied:
		return pileKey{string(v.Op), v.Path, v.Rule}, true
	case flow.Unverified:
		return pileKey{e.Type(), v.Host, v.Why}, true
	}
	return pileKey{}, false
}

func (f *folder) repeat(key pileKey, e flow.Event) bool {
	p := f.pile(key, e)
	if !p.shown {
		p.shown = true
		return false
	}
	p.first = e
	p.repeats++
	return f.count(p)
}

func (f *folder) count(p *pile) bool {
	if !p.isDue {
		p.isDue, f.due = true, append(f.due, p)
	}
	return true
}

// opened shows the first connections that no request has followed.
func (f *folder) opened(show func(label, sentence string)) {
	for _, p := range f.opening {
		if !p.shown {
			p.shown = true
			p.connections--
			show(Describe(p.first))
		}
	}
	f.opening = f.opening[:0]
}

// drain shows the counts, and starts them again.
func (f *folder) drain(show func(label, sentence string)) {
	f.opened(show)
	for _, p := range f.due {
		switch {
		case p.repeats > 0:
			label, sentence := Describe(p.first)
			show(label, Count(p.repeats, "more time")+": "+sentence)
		case p.requests > 0:
			show("request", fmt.Sprintf("%s: %s%s, %s up, %s down", Escape(p.host), Count(p.requests, "more request"),
				when(p.failed > 0, fmt.Sprintf(" (%d with an error status)", p.failed)), Size(p.up), Size(p.down)))
		case p.connections > 0:
			show("connect", Escape(p.host)+": "+Count(p.connections, "more connection"))
		}
		p.totals, p.isDue = totals{}, false
	}
	f.due = f.due[:0]
}
