// Package plant finds what a write adds to a file that would run code later,
// outside the seal, and takes that part out again.
package plant

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/rontye/rontye/internal/gitrepo"
)

// Format is how a file says what to run.
type Format string

// The formats. In the first three only Code.Keys run anything.
const (
	JSON       Format = "json"
	TOML       Format = "toml"
	YAML       Format = "yaml"
	GitConfig  Format = "git config"
	GitPointer Format = "git pointer" // a .git or commondir file
	Whole      Format = "whole"
)

// Code describes a file that runs code.
type Code struct {
	Format Format
	// Keys are dotted paths, in which * is any one key or element.
	Keys []string
	// Restricts marks a file whose loss is a change too.
	Restricts bool
}

// Write is a new version of a file.
type Write struct {
	Code
	Path     string
	Old, New []byte
	// Earlier returns versions that the run did not write. What is in one of them
	// is not new. It is called only if something differs from Old.
	Earlier func() [][]byte
}

// Vetter checks writes.
type Vetter struct {
	Repo *gitrepo.Repo
	// Scratch returns a folder out of the run's reach.
	Scratch func() (string, error)
	// Guarded reports whether the git folder that a pointer in dir spells is
	// checked too.
	Guarded func(dir, spelled string) bool
}

// Vet reports whether a write adds something that runs code, and if so returns
// the content without it. What cannot be parsed goes back whole.
func (v Vetter) Vet(w Write) (kept []byte, adds bool) {
	if len(bytes.TrimSpace(w.New)) == 0 && !w.Restricts || bytes.Equal(w.Old, w.New) {
		return nil, false
	}
	var err error
	switch w.Format {
	case JSON, TOML, YAML:
		if kept, adds, err = vetKeys(w); err == nil {
			return kept, adds
		}
	case GitConfig:
		if kept, adds, err = v.vetGitConfig(w); err == nil {
			return kept, adds
		}
	case GitPointer:
		prefix := ""
		if filepath.Base(w.Path) == ".git" {
			prefix = "gitdir: "
		}
		spelled := gitrepo.Pointer(w.New, prefix)
		return w.Old, spelled == "" || !v.Guarded(filepath.Dir(w.Path), spelled)
	}
	return w.Old, !slices.ContainsFunc(w.Earlier(), func(earlier []byte) bool { return bytes.Equal(earlier, w.New) })
}
