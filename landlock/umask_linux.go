package landlock

import (
	"sync"
	"time"
)

// umasks saves reading a thread's status for each file that it creates.
type umasks struct {
	own int // the broker's

	mu       sync.Mutex
	byThread map[int]int
	// The entries hold from one time to the other. A change takes effect a little
	// after the broker hears of it, and thread ids come round again.
	from, until time.Time
}

func (u *umasks) changing() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.from, u.until = time.Now().Add(100*time.Millisecond), time.Time{}
}

func (c *call) umask() int {
	u, now := &c.umasks, time.Now()
	u.mu.Lock()
	defer u.mu.Unlock()
	if now.After(u.until) {
		u.byThread, u.until = map[int]int{}, now.Add(100*time.Millisecond)
	}
	mask, ok := u.byThread[c.tid]
	if !ok {
		if mask = int(c.number("Umask", 8)); now.After(u.from) {
			u.byThread[c.tid] = mask
		}
	}
	return mask
}
