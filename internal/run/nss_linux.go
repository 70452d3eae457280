package run

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/landlock"
)

// nssPlace is where Chromium's headless shell is shown a database with the CA.
// It reads no policy, and finds roots nowhere else.
type nssPlace struct {
	dir string
	// copied is the folder whose place a copy has taken, if files were missing.
	copied string
}

func isHeadlessShell(p *flow.Process) bool {
	return strings.HasSuffix(p.Name(), "headless-shell") || p.Name() == "headless_shell"
}

func exists(path string) bool { _, err := os.Stat(path); return err == nil }

// nssViews only make the database's files exist: Read gives their content.
func (r *rules) nssViews() (views []landlock.View) {
	host := environ(r.run.Env)
	home := config.ResolveLinks(host.get("HOME"))
	if !filepath.IsAbs(home) {
		return nil
	}
	place := nssPlace{dir: config.ResolveLinks(home + "/.pki/nssdb")}
	if !exists(home + "/.pki") {
		data := cmp.Or(host.get("XDG_DATA_HOME"), home+"/.local/share")
		_ = os.MkdirAll(data, 0o700) // as the shell is about to
		place.dir = config.ResolveLinks(data + "/pki/nssdb")
	}
	for name := range r.trust.NSSFiles() {
		if !exists(place.dir + "/" + name) {
			views = append(views, landlock.View{Path: place.dir + "/" + name})
		}
	}
	if views != nil {
		for place.copied = place.dir; !exists(place.copied); {
			place.copied = filepath.Dir(place.copied)
		}
		writable := func(w string) bool { return strings.HasPrefix(place.copied+"/", w+"/") }
		if place.copied != place.dir && (place.copied == home || slices.ContainsFunc(r.run.plan.Mounts().Writable, writable)) {
			r.run.later("Chromium's headless shell could not be given the CA; make a place for it with: mkdir -p ~/.pki/nssdb")
			return nil
		}
	}
	r.nss.Store(&place)
	return views
}

// nssFile returns what the caller is to read for f, if that is part of the database.
func (r *rules) nssFile(by landlock.Caller, f landlock.File) []byte {
	if place := r.nss.Load(); place == nil || filepath.Dir(f.Path) != place.dir {
		return nil
	}
	if p := by(); p == nil || !isHeadlessShell(p) {
		return nil
	}
	return r.trust.NSSFiles()[filepath.Base(f.Path)]
}

// Write adds a case to the file rules, for the database.
func (r *rules) Write(by landlock.Caller, f landlock.File, c landlock.Change) (func(), error) {
	if c == landlock.Probe && r.nssFile(by, f) != nil {
		return nil, nil // or NSS would not open it
	}
	return r.Enforcer.Write(by, f, c)
}
