package main

import (
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/lock"
)

func newCheckCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "check [PATH...]",
		Short: "Say whether agent.lock protects a path",
		Long: `Say of each path whether it is locked, writable or outside the project, and
exit 1 if any is locked. With no path, list all that is protected.`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			places, err := config.Locate(dir)
			if err != nil {
				return err
			}
			c := checker{cmd: cmd, places: places, root: places.Root}
			files, err := c.locks.Files(places.Dir)
			if err != nil {
				return err
			}
			if c.found = len(files) > 0; c.found {
				c.root = files[0].Root()
			}
			if len(paths) == 0 {
				return c.list()
			}
			return c.check(paths)
		},
	}
	addDirFlag(cmd, &dir)
	return cmd
}

type checker struct {
	cmd    *cobra.Command
	places config.Places
	locks  lock.Set
	root   string
	found  bool // a lock file has been seen
}

// lockOn judges a path both as spelled and where its links lead.
func lockOn(locks *lock.Set, path string) (lock.Match, bool) {
	if m, ok := locks.Protected(path); ok {
		return m, true
	}
	return locks.Protected(config.ResolveLinks(path))
}

func (c *checker) check(paths []string) error {
	var result error
	for _, written := range paths {
		path := filepath.Clean(written)
		if !filepath.IsAbs(path) {
			path = filepath.Join(c.places.Dir, path)
		}
		if !c.found {
			files, err := c.locks.Files(filepath.Dir(path))
			if err != nil {
				return err
			}
			if len(files) == 0 {
				return c.noLock()
			}
		}
		m, locked := lockOn(&c.locks, path)
		switch {
		case m.Err != nil:
			return m.Err
		case locked:
			c.sayLocked(written, m)
			result = exitNo
		case filepath.IsAbs(c.relative(config.ResolveLinks(path))):
			say(c.cmd, "outside   %s", written)
		default:
			say(c.cmd, "writable  %s", written)
		}
	}
	return result
}

func (c *checker) list() error {
	inside := "" // a protected folder stands for all in it
	unmatched, err := c.locks.Walk(c.root, func(path string, entry fs.DirEntry, m lock.Match) error {
		c.found = c.found || m.Err == nil
		if rel, err := filepath.Rel(inside, path); err == nil && filepath.IsLocal(rel) {
			return nil
		}
		switch {
		case m.Err != nil:
			notice(c.cmd.ErrOrStderr(), "warning: %v", m.Err)
		case entry.IsDir():
			inside = path
			c.sayLocked(c.relative(path)+string(filepath.Separator), m)
		default:
			c.sayLocked(c.relative(path), m)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if !c.found {
		return c.noLock()
	}
	for _, u := range unmatched {
		notice(c.cmd.ErrOrStderr(), "warning: pattern %q in %s matches nothing yet", u.Pattern, c.relative(u.File))
	}
	return nil
}

func (c *checker) noLock() error {
	return withHint(fmt.Errorf("there is no %s in %s or above it", lock.Name, c.places.Dir), "rontye init writes one")
}

func (c *checker) sayLocked(shown string, m lock.Match) {
	m.File = c.relative(m.File)
	say(c.cmd, "locked    %s (%s)", shown, m)
}

// relative leaves a path outside the root absolute.
func (c *checker) relative(path string) string {
	if rel, err := filepath.Rel(c.root, path); err == nil && filepath.IsLocal(rel) {
		return rel
	}
	return path
}
