// Package secrets keeps a run's secrets from the model, from other hosts and
// from the record. It does no I/O of its own.
//
// One [Vault] serves a run. An exchange goes through it in this order:
//
//	Check   (on [Vault.To]) the head as the client sent it
//	Mask    a model request; the Vault is then the reply's classify.Restorer
//	Scan    the body, after masking
//	Swap    stand-ins in the header for the real values
//	Learn   tokens that the response issues
//	Hide    swapped values that the response echoes
package secrets

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rontye/rontye/classify"
	"github.com/rontye/rontye/flow"
)

// MaxLearnt bounds the secrets that are taken from a run's traffic.
const MaxLearnt = 16384

// MaxFiled bounds the values that are taken from files, and apart from them the
// stand-ins, since the run can write such files. Past it a stand-in still hides
// its value, but is not swapped.
const MaxFiled = 16384

// Hosts are the destinations that own a secret. Port 0 asks about any port.
type Hosts interface {
	Contains(host string, port uint16) bool
}

// Secret is a value that the run holds, or that is held for it.
type Secret struct {
	// Name is its variable or setting, for messages.
	Name  string
	Value string
	// Hosts may receive it. If nil, they are those of the issuer that its
	// prefix names, or none.
	Hosts Hosts
	// Source is the file that holds it, if any. The run may have written that
	// file, so such a secret never widens the hosts of a value already added.
	Source string
	// Issued marks the weaker class, tokens that a server gave out.
	Issued bool
}

// rank says how firmly a value is kept in. A value only moves up.
type rank uint8

const (
	unblocked rank = iota // masked where it was found, and no more
	issued
	detected
	known
)

type entry struct {
	value string
	token string
	// The rest is guarded by Vault.mu.
	name     string
	rank     rank
	hosts    []Hosts
	restored bool // the model has put it in a reply
	served   bool // a server has issued it during the run
}

// Vault holds a run's secrets. It is safe for concurrent use.
type Vault struct {
	key []byte

	loading sync.Mutex // held while loaders run
	pending atomic.Int32

	mu       sync.RWMutex
	loaders  []func()
	entries  map[string]*entry   // by value
	tokens   map[string]*entry   // by mask token
	standIns map[string]*standIn // by text, less padding
	// The counts of what the run can have added.
	learnt, filed, imitated int
	index                   atomic.Pointer[index] // nil after a change
}

// New returns an empty vault. Mask tokens and stand-ins derive from key, so a
// key that is kept between runs keeps them the same. It must be out of the
// run's reach. If it is empty, a random one is made.
func New(key []byte) *Vault {
	if len(key) == 0 {
		key = []byte(rand.Text())
	}
	return &Vault{key: slices.Clone(key), entries: map[string]*entry{}, tokens: map[string]*entry{}, standIns: map[string]*standIn{}}
}

// Defer has load run once, before the vault next looks at any text. It may
// call Add and StandIn, and no other method.
func (v *Vault) Defer(load func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.loaders = append(v.loaders, load)
	v.pending.Add(1)
}

func (v *Vault) load() {
	if v.pending.Load() == 0 {
		return
	}
	v.loading.Lock()
	defer v.loading.Unlock()
	v.mu.Lock()
	loaders := v.loaders
	v.loaders = nil
	v.mu.Unlock()
	for _, load := range loaders {
		load()
		v.pending.Add(-1)
	}
}

// Add makes a value known: it is masked, scrubbed, and blocked on its way to
// any host but its own. One that is not [Strong] is ignored. Of a URL or a
// private key, the secret parts are added.
func (v *Vault) Add(s Secret) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if before := len(v.entries); s.Source == "" {
		v.add(s, true)
	} else if v.filed < MaxFiled {
		v.add(s, false)
		v.filed += len(v.entries) - before
	}
}

func (v *Vault) add(s Secret, widen bool) {
	r := known
	if s.Issued {
		r = issued
	}
	s.Value = strings.TrimSpace(s.Value)
	hits := Detect([]byte(s.Value))
	for _, h := range hits {
		e := v.put(s.Value[h.Start:h.End], s.Name, h.rankAtMost(r), either(s.Hosts, h.hosts), widen)
		if h.Kind == kindURL && s.Hosts != nil && widen {
			e.hosts = append(e.hosts, h.hosts)
		}
	}
	isWhole := len(hits) == 1 && hits[0].End-hits[0].Start == len(s.Value)
	if !isWhole && Strong(s.Value) && (len(hits) == 0 || hits[0].Kind != kindURL && hits[0].Kind != kindKey) {
		v.put(s.Value, s.Name, r, s.Hosts, widen)
	}
}

func (h Hit) rankAtMost(r rank) rank {
	if h.rank == unblocked {
		return unblocked
	}
	return r
}

func either(a, b Hosts) Hosts {
	if a != nil {
		return a
	}
	return b
}

// put files a value. The caller holds v.mu.
func (v *Vault) put(value, name string, r rank, hosts Hosts, widen bool) *entry {
	e := v.entries[value]
	if e == nil {
		e = &entry{value: value, token: v.token(value)}
		v.entries[value], v.tokens[e.token] = e, e
	} else if r <= e.rank && (!widen || r < e.rank) {
		return e
	}
	// A model can have a detected secret restored into a file, beside any host.
	if hosts != nil && (widen || e.rank < detected) {
		e.hosts = append(e.hosts, hosts)
	}
	if r > e.rank || e.name == "" {
		e.name, e.rank = name, r
		v.index.Store(nil)
	}
	return e
}

// learn files a value that traffic showed, or returns nil past the limit.
func (v *Vault) learn(value []byte, name string, r rank, hosts Hosts) *entry {
	v.mu.Lock()
	defer v.mu.Unlock()
	if e := v.entries[string(value)]; e != nil && (e.rank != unblocked || r == unblocked) {
		return e
	}
	if v.learnt >= MaxLearnt {
		return nil
	}
	v.learnt++
	return v.put(string(value), name, r, hosts, false)
}

// Owns reports whether value is a secret of which t is an own host.
func (v *Vault) Owns(t flow.Target, value string) bool {
	v.load()
	v.mu.RLock()
	defer v.mu.RUnlock()
	e := v.entries[value]
	return e != nil && e.ownedBy(t)
}

func (e *entry) ownedBy(t flow.Target) bool {
	return slices.ContainsFunc(e.hosts, func(h Hosts) bool { return h.Contains(t.Host, t.Port) })
}

func (v *Vault) derive(purpose, value string) []byte {
	mac := hmac.New(sha256.New, v.key)
	mac.Write([]byte(purpose + "\x00" + value))
	return mac.Sum(nil)
}

// index is what the vault held at one moment. Each matcher is built on need.
type index struct {
	plain   func() *matcher // values, and stand-ins with no entry
	encoded func() *matcher // values in every encoding
	labels  func() *matcher // those, as host names can spell them
	cleared *classify.Cleared
	// quoted means that a value holds a quote, and so may span JSON's strings.
	quoted bool
}

func (v *Vault) current() *index {
	v.load()
	if ix := v.index.Load(); ix != nil {
		return ix
	}
	v.mu.RLock()
	defer v.mu.RUnlock()
	var values, standIns []needle
	for _, e := range v.entries {
		if e.rank != unblocked && len(e.value) >= minLength && v.standIns[unpadded(e.value)] == nil {
			values = append(values, needle{e.value, e})
		}
	}
	for _, s := range v.standIns {
		standIns = append(standIns, needle{text: s.text})
	}
	ix := &index{
		plain:   sync.OnceValue(func() *matcher { return newMatcher(slices.Concat(values, standIns)) }),
		encoded: sync.OnceValue(func() *matcher { return newMatcher(respell(values, encodings)) }),
		labels:  sync.OnceValue(func() *matcher { return newMatcher(respell(values, labelEncodings)) }),
		cleared: classify.NewCleared(),
		quoted:  slices.ContainsFunc(values, func(n needle) bool { return strings.Contains(n.text, `"`) }),
	}
	v.index.Store(ix)
	return ix
}
