package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Places are the folders that a command works with. All are absolute, with
// links resolved as far as they exist.
type Places struct {
	UserHome string
	Home     string // RONTYE_HOME; it may not exist yet
	Dir      string // the working folder
	// Root is the nearest ancestor of Dir that holds .git, rontye.toml or
	// agent.lock and is neither UserHome nor above it; failing that, Dir.
	Root string
}

// Locate finds the places for a command that works in dir, or in the current
// folder if dir is empty. It reads nothing in RONTYE_HOME.
func Locate(dir string) (Places, error) {
	var p Places
	userHome, err := os.UserHomeDir()
	if err != nil {
		return p, fmt.Errorf("find the home folder: %w", err)
	}
	cwd, err := os.Getwd()
	if err != nil {
		return p, fmt.Errorf("find the working folder: %w", err)
	}
	cwd = ResolveLinks(cwd)
	if p.UserHome, err = p.Resolve(cwd, userHome); err != nil {
		return p, fmt.Errorf("the home folder: %w", err)
	}
	p.UserHome = ResolveLinks(p.UserHome)

	p.Home = filepath.Join(p.UserHome, ".rontye")
	if home := os.Getenv("RONTYE_HOME"); home != "" {
		if p.Home, err = p.Resolve(cwd, home); err != nil {
			return p, fmt.Errorf("RONTYE_HOME: %w", err)
		}
	}
	p.Home = ResolveLinks(p.Home)

	p.Dir = cwd
	if dir != "" {
		if p.Dir, err = p.Resolve(cwd, dir); err != nil {
			return p, fmt.Errorf("-C: %w", err)
		}
		if info, err := os.Stat(p.Dir); err != nil || !info.IsDir() {
			return p, fmt.Errorf("-C: %s is not a folder", p.Dir)
		}
		p.Dir = ResolveLinks(p.Dir)
	}
	p.Root = p.findRoot()
	return p, nil
}

// ResolveLinks follows the links in an absolute path as far as it exists.
func ResolveLinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(ResolveLinks(parent), filepath.Base(path))
	}
	return path
}

func (p Places) findRoot() string {
	for dir := p.Dir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if rel, err := filepath.Rel(dir, p.UserHome); err == nil && filepath.IsLocal(rel) {
			break
		}
		for _, mark := range []string{".git", ProjectFile, "agent.lock"} {
			if exists(filepath.Join(dir, mark)) {
				return dir
			}
		}
	}
	return p.Dir
}

// ProjectFiles lists each rontye.toml at or above Dir, the nearest last.
func (p Places) ProjectFiles() []string {
	var files []string
	for dir := p.Dir; ; dir = filepath.Dir(dir) {
		if path := filepath.Join(dir, ProjectFile); exists(path) {
			files = append(files, path)
		}
		if dir == filepath.Dir(dir) {
			slices.Reverse(files)
			return files
		}
	}
}

// Resolve makes a path absolute: ~ is the home folder, and a relative path
// starts at base.
func (p Places) Resolve(base, path string) (string, error) {
	switch {
	case strings.TrimSpace(path) == "":
		return "", errors.New("the path is empty")
	case strings.ContainsFunc(path, func(r rune) bool { return r < ' ' }):
		return "", fmt.Errorf("%q holds a control character; in TOML, put a path with backslashes in single quotes", path)
	case path == "~", path[0] == '~' && os.IsPathSeparator(path[1]):
		return filepath.Join(p.UserHome, path[1:]), nil
	case path[0] == '~', path[0] == '$':
		// Taken literally, such a rule would protect nothing, in silence.
		return "", fmt.Errorf("%q: only ~/ is expanded; write the whole path, or start it with ./", path)
	case filepath.IsAbs(path):
		return filepath.Clean(path), nil
	}
	return filepath.Join(base, path), nil
}
