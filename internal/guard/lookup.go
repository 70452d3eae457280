package guard

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
)

const (
	// connectWait is how long a lookup may wait for its connection.
	connectWait = 10 * time.Second
	// maxNames bounds each of the tables of lookups.
	maxNames = 16384
)

// Lookup implements [gateway.Guard]. A name that said vs did holds back still
// gets an address: it may be a model's, which only its request shows.
func (g *Guard) Lookup(p *flow.Process, t flow.Target, queryType uint16) (flow.Decision, bool) {
	if d := g.screenName(p, t.Host); !d.Allow {
		return d, false
	}
	d := g.decide(p, t)
	said := g.engine.Lookup(saiddid.Lookup{
		Process: p, Host: t.Host, Type: queryType, Listed: d.Listed, Denied: !d.Allow, Enforce: g.enforcesSaid(p, t.Host),
	})
	if d.Allow && !said.Allow {
		d.Rule, d.Hint = said.Rule, said.Hint
	}
	return d, d.Allow && said.Allow
}

func (g *Guard) emitLookup(l gateway.Looked) {
	d := l.Decision
	g.sink.Emit(flow.Lookup{
		Host: l.Host, Allowed: d.Allow && d.Rule != saiddid.Rule && d.Rule != ruleAsk, Rule: d.Rule, Hint: d.Hint, Who: g.Who(l.Process),
	})
}

// lookups picks the lookups that the record keeps: refused ones, and those that
// lead to no connection. Each is told once for a name and a process.
type lookups struct {
	emit func(gateway.Looked)

	mu      sync.Mutex
	seen    map[lookupKey]bool
	reached map[string]bool
	waiting map[string][]waitingLookup
	count   int // of all that wait
	timer   *time.Timer
}

type lookupKey struct {
	process *flow.Process
	host    string
	allowed bool
}

type waitingLookup struct {
	gateway.Looked
	since time.Time
}

// remember adds key to a bounded set, and reports whether it is new.
func remember[K comparable](set *map[K]bool, key K) bool {
	if (*set)[key] {
		return false
	}
	if *set == nil || len(*set) >= maxNames {
		*set = map[K]bool{}
	}
	(*set)[key] = true
	return true
}

func (ls *lookups) note(l gateway.Looked) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	allowed := l.Decision.Allow
	switch {
	case allowed && ls.reached[l.Host], !remember(&ls.seen, lookupKey{l.Process, l.Host, allowed}):
	// A name that no rule allows may be a tool's proxy, which is never reached.
	case !allowed && (l.Decision.Hint == "" || l.Type != "A" && l.Type != "AAAA") || l.Error != "" || ls.count >= maxNames:
		ls.emit(l)
	default:
		if ls.waiting == nil {
			ls.waiting = map[string][]waitingLookup{}
		}
		ls.waiting[l.Host] = append(ls.waiting[l.Host], waitingLookup{l, time.Now()})
		if ls.count++; ls.timer == nil {
			ls.timer = time.AfterFunc(connectWait, ls.expire)
		}
	}
}

func (ls *lookups) connected(host string) {
	for _, l := range ls.take(host) {
		if !l.Decision.Allow {
			ls.emit(l.Looked)
		}
	}
}

// take ends the wait of a name's lookups, and returns them untold.
func (ls *lookups) take(host string) []waitingLookup {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	remember(&ls.reached, host)
	waiting := ls.waiting[host]
	ls.count -= len(waiting)
	delete(ls.waiting, host)
	return waiting
}

func (ls *lookups) expire() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.tell(time.Now().Add(-connectWait))
	if ls.timer = nil; ls.count > 0 {
		ls.timer = time.AfterFunc(connectWait, ls.expire)
	}
}

func (ls *lookups) flush() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.timer != nil {
		ls.timer.Stop()
	}
	ls.tell(time.Now())
}

// tell emits, oldest first, the names that have waited since the given time.
func (ls *lookups) tell(since time.Time) {
	var due []waitingLookup
	maps.DeleteFunc(ls.waiting, func(_ string, all []waitingLookup) bool {
		if all[0].since.After(since) {
			return false
		}
		due = append(due, all...)
		return true
	})
	ls.count -= len(due)
	slices.SortFunc(due, func(a, b waitingLookup) int { return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.Host, b.Host)) })
	for _, l := range due {
		ls.emit(l.Looked)
	}
}
