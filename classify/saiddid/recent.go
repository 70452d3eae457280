package saiddid

// The limits on memory. Each is the number of entries that are sure to be kept;
// up to twice as many may be.
const (
	maxSaid    = 1 << 15 // hosts for each agent
	maxOffered = 1 << 12 // redirects and download addresses for each process
	maxLinks   = 1 << 14 // whole addresses for each interpreter
	maxCallIDs = 1 << 15
	maxScripts = 1 << 10 // written by each agent
	maxKeys    = 1 << 10
	maxDomains = 1 << 12 // unsaid domains whose lookups are counted
)

// recent is a map that forgets what was put longest ago. Its zero value is
// empty.
type recent[K comparable, V any] struct {
	young, old map[K]V
}

func (r *recent[K, V]) get(k K) V {
	if v, ok := r.young[k]; ok {
		return v
	}
	return r.old[k]
}

func (r *recent[K, V]) put(k K, v V, limit int) {
	if r.young == nil || len(r.young) >= limit {
		r.old, r.young = r.young, map[K]V{}
	}
	r.young[k] = v
}
