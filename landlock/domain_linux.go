package landlock

import (
	"os"
	"runtime"
	"slices"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// domain is a thread of the broker under the Landlock rules that a process of
// the tree chose for itself. That process's calls are made there; otherwise
// the broker would lift a sandbox that was started inside the run.
type domain struct {
	rulesets []*os.File
	jobs     chan func()
}

// confine mirrors landlock_restrict_self, for the whole calling process.
func (c *call) confine(rulesetArg uint64) error {
	n := c.node()
	if n == nil || int32(rulesetArg) == -1 {
		return errProceed
	}
	held, err := c.descriptor(rulesetArg)
	if err != nil {
		return err
	}
	fd, err := unix.FcntlInt(uintptr(held), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	d := &domain{rulesets: []*os.File{os.NewFile(uintptr(fd), "ruleset")}, jobs: make(chan func())}
	if n.domain != nil {
		d.rulesets = slices.Concat(n.domain.rulesets, d.rulesets)
	}
	ready := make(chan error)
	go serveDomain(d.rulesets, d.jobs, ready)
	if err := <-ready; err != nil {
		return err
	}
	runtime.AddCleanup(d, func(jobs chan func()) { close(jobs) }, d.jobs)
	c.confined.Store(true)
	if _, err := c.processes.tag(c.tid, n.process, d); err != nil {
		return err
	}
	return errProceed
}

// serveDomain never unlocks its thread, which therefore ends with it.
func serveDomain(rulesets []*os.File, jobs <-chan func(), ready chan<- error) {
	runtime.LockOSThread()
	err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	for _, ruleset := range rulesets {
		if err == nil {
			err = ll.LandlockRestrictSelf(int(ruleset.Fd()), 0)
		}
	}
	if ready <- err; err != nil {
		return
	}
	for job := range jobs {
		job()
	}
}

// within runs f under the calling process's own Landlock rules, if it has any.
func (c *call) within(f func() error) error {
	if !c.confined.Load() {
		return f()
	}
	n := c.processes.get(c.processes.tagOf(c.tid))
	if n == nil || n.domain == nil {
		return f()
	}
	done := make(chan error)
	n.domain.jobs <- func() { done <- f() }
	defer runtime.KeepAlive(n.domain)
	return <-done
}
