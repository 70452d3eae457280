// Package gitrepo asks git about the project's repository, from outside the
// seal. The run can write to that repository, so git is given no chance to run
// anything that it names. Without git, nothing counts as committed.
package gitrepo

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	timeout     = 20 * time.Second
	maxVersions = 256
	maxOutput   = 64 << 20
)

// Repo is a project's repository. Dir is empty if it has none.
type Repo struct {
	Root        string // the work tree
	Dir, Common string // they differ in a linked worktree

	program func() (string, error)
	tips    func() []byte
}

// Open finds the repository that holds root. It runs nothing, and later only a
// git that is trusted by the given test.
func Open(root, searchPath string, trusted func(path string) bool) *Repo {
	r := &Repo{}
	for dir := root; r.Dir == "" && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		r.Root, r.Dir = dir, gitDir(dir)
	}
	if r.Common = r.Dir; r.Dir != "" {
		if common := pointer(r.Dir, "commondir", ""); common != "" {
			r.Common = common
		}
	}
	r.program = sync.OnceValues(func() (string, error) {
		for _, dir := range append(filepath.SplitList(searchPath), "/usr/bin") {
			if path, err := filepath.EvalSymlinks(filepath.Join(dir, "git")); err == nil && filepath.IsAbs(path) && trusted(path) {
				return path, nil
			}
		}
		return "", exec.ErrNotFound
	})
	r.tips = sync.OnceValue(func() []byte {
		out, _ := r.git(nil, "rev-list", "--no-walk", "--all") // none, if it fails
		return out
	})
	return r
}

func gitDir(workTree string) string {
	dir := filepath.Join(workTree, ".git")
	if info, err := os.Stat(dir); err != nil {
		return ""
	} else if !info.IsDir() {
		return pointer(workTree, ".git", "gitdir: ")
	}
	dir, _ = filepath.EvalSymlinks(dir)
	return dir
}

// pointer follows a file that names a git folder.
func pointer(dir, name, prefix string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	target := Pointer(text, prefix)
	if target == "" {
		return ""
	} else if !filepath.IsAbs(target) {
		target = dir + "/" + target // not cleaned: ".." after a link is not lexical
	}
	// A stray .git file must not make just any folder writable.
	target, err := filepath.EvalSymlinks(target)
	if _, noHead := os.Stat(filepath.Join(target, "HEAD")); err != nil || noHead != nil {
		return ""
	}
	return target
}

// Pointer returns the path that the text of a .git or commondir file spells, or "".
func Pointer(text []byte, prefix string) string {
	if target, ok := strings.CutPrefix(strings.TrimRight(string(text), "\r\n"), prefix); ok && !strings.Contains(target, "\x00") {
		return target
	}
	return ""
}

// Freeze notes which commits exist. Call it before the run first changes the
// repository; later calls do nothing.
func (r *Repo) Freeze() { r.tips() }

// Has reports whether the repository holds a file with this content.
func (r *Repo) Has(content []byte) bool {
	object := fmt.Appendf(nil, "blob %d\x00%s", len(content), content)
	out, _ := r.git(fmt.Appendf(nil, "%x\n%x\n", sha1.Sum(object), sha256.Sum256(object)), "cat-file", "--batch-check")
	return bytes.Contains(out, []byte(" blob "))
}

// Versions returns what path has held in the commits that Freeze saw.
func (r *Repo) Versions(path string) [][]byte {
	rel, err := filepath.Rel(r.Root, path)
	if err != nil || !filepath.IsLocal(rel) || len(r.tips()) == 0 {
		return nil
	}
	out, _ := r.git(r.tips(), "log", "--stdin", "--format=", "--raw", "--root", "--no-abbrev", "--no-renames", "-m",
		"--full-history", "--no-show-signature", "--no-ext-diff", "--no-textconv", "--", ":(literal)"+rel)
	var ids []string
	for line := range strings.Lines(string(out)) {
		if f := strings.Fields(line); len(f) > 4 && len(ids) < maxVersions && !slices.Contains(ids, f[3]) {
			ids = append(ids, f[3])
		}
	}
	return r.blobs(ids)
}

// Tracked returns the paths in the index that match a glob.
func (r *Repo) Tracked(globs ...string) (paths []string) {
	args := []string{"ls-files", "-z", "--"}
	for _, glob := range globs {
		args = append(args, ":(glob)"+glob)
	}
	out, _ := r.git(nil, args...)
	for rel := range strings.SplitSeq(string(out), "\x00") {
		if filepath.IsLocal(rel) {
			paths = append(paths, filepath.Join(r.Root, rel))
		}
	}
	return paths
}

// Staged returns the content that the index has for path.
func (r *Repo) Staged(path string) ([]byte, error) {
	return r.git(nil, "cat-file", "blob", ":0:"+strings.TrimPrefix(path, r.Root+"/"))
}

func (r *Repo) blobs(ids []string) (blobs [][]byte) {
	out, _ := r.git([]byte(strings.Join(ids, "\n")+"\n"), "cat-file", "--batch")
	for in := bufio.NewReader(bytes.NewReader(out)); ; {
		head, err := in.ReadString('\n')
		if err != nil {
			return blobs
		}
		var id string
		var size int
		if _, err := fmt.Sscanf(head, "%s blob %d", &id, &size); err != nil || size > len(out) {
			continue
		}
		blob := make([]byte, size)
		if _, err := io.ReadFull(in, blob); err == nil {
			blobs = append(blobs, blob)
		}
	}
}

// Setting is one value in a git configuration file.
type Setting struct{ Key, Value string }

// ReadConfig parses a configuration file as git does, without its includes.
func (r *Repo) ReadConfig(content []byte) (settings []Setting, err error) {
	if len(content) == 0 {
		return nil, nil
	}
	out, err := r.run("/", content, "config", "--file", "-", "--no-includes", "--list", "-z")
	for entry := range strings.SplitSeq(strings.TrimSuffix(string(out), "\x00"), "\x00") {
		key, value, _ := strings.Cut(entry, "\n")
		settings = append(settings, Setting{key, value})
	}
	return settings, err
}

// EditConfig gives each key of a configuration file the listed values, and
// leaves the rest as it is. It works in scratch, a folder out of the run's reach.
func (r *Repo) EditConfig(scratch string, content []byte, values map[string][]string) ([]byte, error) {
	dir, err := os.MkdirTemp(scratch, "config")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "config")
	err = os.WriteFile(path, content, 0o600)
	for key, list := range values {
		_, failed := r.run("/", nil, "config", "--file", path, "--unset-all", "--", key)
		err = errors.Join(err, failed)
		for _, value := range list {
			_, failed := r.run("/", nil, "config", "--file", path, "--add", "--", key, value)
			err = errors.Join(err, failed)
		}
	}
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func (r *Repo) git(input []byte, args ...string) ([]byte, error) {
	if r.Dir == "" {
		return nil, os.ErrNotExist
	}
	return r.run(r.Root, input, append([]string{
		"--git-dir", r.Dir, "--work-tree", r.Root, "--no-pager", "--no-replace-objects", "--no-optional-locks",
		"-c", "core.fsmonitor=false", "-c", "core.hooksPath=" + os.DevNull, "-c", "core.commitGraph=false",
	}, args...)...)
}

func (r *Repo) run(dir string, input []byte, args ...string) ([]byte, error) {
	program, err := r.program()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stdin = dir, bytes.NewReader(input)
	cmd.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=none", "GIT_NO_LAZY_FETCH=1", "GIT_GRAFT_FILE=" + os.DevNull}
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	out, err := io.ReadAll(io.LimitReader(stdout, maxOutput))
	if len(out) == maxOutput {
		cancel()
	}
	return out, errors.Join(err, cmd.Wait())
}
