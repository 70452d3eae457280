package files

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/files/plant"
	"github.com/rontye/rontye/internal/lock"
	"github.com/rontye/rontye/landlock"
)

// Move implements landlock.Rules.
func (e *Enforcer) Move(by landlock.Caller, from, to landlock.File, how landlock.Motion) (bool, error) {
	e.watches.sync(from.Path)
	e.watches.sync(to.Path)
	handled, err := e.move(by, from, to, how)
	return handled, e.record(by, err)
}

func (e *Enforcer) move(by landlock.Caller, from, to landlock.File, how landlock.Motion) (handled bool, err error) {
	keep := how != landlock.Rename
	// A link is a new way to write the file, and a rename a way to lose it.
	leaving := landlock.Remove
	if keep && !from.Mode.IsDir() {
		leaving = landlock.Content
	}
	if err := errors.Join(e.mayChange(by, from, leaving), e.scopes.mayRead(by, from.Path)); err != nil {
		return false, err
	}
	if from.Mode.IsDir() {
		if err := e.mayChange(by, to, landlock.Folder); err != nil {
			return false, err
		}
		defer e.locks.Forget()
		return false, e.mayMoveTree(by, from.Path, to.Path)
	}
	// A second name would still show what the user later saves under the first.
	for _, path := range []string{from.Path, to.Path} {
		isLink := keep || from.Links > 1 || !from.Mode.IsRegular() && path == to.Path
		if kind, rule := e.secrecy(path); isLink && kind != plain && e.writable(path) == work && !isInstalled(path) {
			return false, &refusal{op: flow.Write, path: path, rule: rule}
		}
	}
	if !from.Mode.IsRegular() {
		return false, e.mayChange(by, to, landlock.Special)
	}
	for _, name := range e.names(from, true) {
		if kind, rule := e.secrecyOf(name, from); kind == hidden || kind != plain && e.holdsSecrets(kind, from) {
			return false, &refusal{op: flow.Write, path: name, rule: rule, hint: readHint(name, rule)}
		}
	}
	fromCode, fromIsCode := e.runsLater(from.Path)
	if fromIsCode && keep {
		return false, &refusal{op: flow.Write, path: from.Path, rule: fromCode.rule}
	} else if fromIsCode {
		if _, err := e.accepted(from.Path); err != nil {
			return false, err
		}
	}
	toKind, _ := e.secrecyOf(to.Path, to)
	hidesSecrets := toKind == mixed && to.Exists && e.holdsSecrets(mixed, to)
	arriving := landlock.Content
	if hidesSecrets && !keep {
		arriving = landlock.Attributes // replace sees to the secrets
	}
	if err := e.mayChange(by, to, arriving); err != nil {
		return false, err
	}
	code, isCode := e.runsLater(to.Path)
	switch {
	case isCode && how == landlock.Swap:
		return false, &refusal{op: flow.Write, path: to.Path, rule: code.rule, hint: flag("--allow-write", to.Path), plants: true}
	case isCode || hidesSecrets:
		if err := e.replace(by, from, to, code, hidesSecrets); err != nil || keep || from.Path == to.Path {
			return true, err
		}
		return true, os.Remove(from.Path)
	case e.tracksMaker(landlock.File{Path: to.Path}):
		if content, err := from.Content(maxFile); err == nil {
			e.made.closed(to.Path, content)
		}
	case keep:
		e.aliases.linked(from)
	}
	return false, nil
}

// replace is a save by rename or link, which is checked before it lands. The result is a
// new file, so that no descriptor of the run can change it afterwards.
func (e *Enforcer) replace(by landlock.Caller, from, to landlock.File, code entry, hidesSecrets bool) error {
	old, errOld := e.accepted(to.Path)
	written, errNew := from.Content(maxFile)
	if err := errors.Join(errOld, errNew); err != nil {
		return err
	}
	content := written
	if hidesSecrets {
		var ok bool
		if content, ok = e.withSecrets(to.Path, old, written); !ok {
			return &refusal{op: flow.Write, path: to.Path, rule: ruleMixed, hint: readHint(to.Path, ruleMixed)}
		}
	}
	if code.rule != "" {
		if kept, adds := e.vetter.Vet(e.write(to.Path, code, old, content)); adds {
			e.caught(by(), to.Path, code, written)
			if content = kept; kept == nil {
				return nil
			}
		}
	}
	dir, err := os.OpenRoot(parent(to.Path))
	if err != nil {
		return err
	}
	defer dir.Close()
	if !hidesSecrets && e.tracksMaker(to) {
		e.made.closed(to.Path, content)
	}
	return install(dir, filepath.Base(to.Path), content, from.Mode.Perm())
}

func (e *Enforcer) write(path string, code entry, old, content []byte) plant.Write {
	return plant.Write{Code: code.code, Path: path, Old: old, New: content, Earlier: func() [][]byte {
		return slices.Concat(e.history.versions(path), e.repo.Versions(path))
	}}
}

// withSecrets puts the real lines back into a settings file that the run rewrote
// from its stand-in. It fails if they would then no longer be hidden.
func (e *Enforcer) withSecrets(path string, old, written []byte) ([]byte, bool) {
	shown := e.copyOf(mixed, path, old)
	if len(shown) != len(old) {
		return nil, false
	}
	original := map[string][]byte{}
	at := 0
	for line := range bytes.Lines(shown) {
		if was := old[at : at+len(line)]; !bytes.Equal(was, line) {
			original[string(bytes.TrimSpace(line))] = bytes.TrimSpace(was)
		}
		at += len(line)
	}
	var content []byte
	for line := range bytes.Lines(written) {
		if was, ok := original[string(bytes.TrimSpace(line))]; ok {
			line = bytes.Replace(line, bytes.TrimSpace(line), was, 1)
		}
		content = append(content, line...)
	}
	for _, was := range original {
		if !bytes.Contains(content, was) {
			e.keep(path, old, "a line with a secret was removed from "+path+"; the earlier version")
			break
		}
	}
	if bytes.Equal(content, written) {
		return content, true
	}
	again := e.copyOf(mixed, path, content)
	for _, was := range original {
		if again == nil || bytes.Contains(again, was) {
			return nil, false
		}
	}
	return content, true
}

// mayMoveTree judges what renaming a folder does to each name below it.
func (e *Enforcer) mayMoveTree(by landlock.Caller, from, to string) error {
	return filepath.WalkDir(from, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err // a folder that cannot be listed could hold anything
		}
		dest := to + path[len(from):]
		own := d.Name() == lock.Name && e.made.hasPath(path)
		for _, name := range []string{path, dest} {
			if err := e.lockAllows(name, landlock.File{Exists: !own, Mode: d.Type()}, landlock.Content); err != nil {
				return err
			}
		}
		if err := e.scopes.mayRead(by, path); err != nil {
			return err
		}
		if links := e.aliases.found.Load().soft[path]; len(links) > 0 && !within(links[0], from) || len(links) > 0 && isDotenv(filepath.Base(links[0])) {
			return &refusal{op: flow.Write, path: path, rule: "target of a protected link"}
		}
		was, rule := e.secrecy(path)
		will, newRule := e.secrecy(dest)
		if was != hidden && will == hidden {
			return &refusal{op: flow.Write, path: dest, rule: newRule}
		} else if was == hidden || will < was && !d.IsDir() && !e.made.hasPath(path) {
			return &refusal{op: flow.Write, path: path, rule: rule, hint: readHint(path, rule)}
		}
		if d.IsDir() {
			return nil
		}
		if e.made.hasPath(path) {
			content, _ := readFile(path) // hasPath has just read it
			e.made.closed(dest, content)
		}
		return e.mayLand(path, dest, d)
	})
}

// mayLand judges a file that the rename of a folder takes from path to dest.
func (e *Enforcer) mayLand(path, dest string, d fs.DirEntry) error {
	was, wasCode := e.runsLater(path)
	code, isCode := e.runsLater(dest)
	refused := &refusal{op: flow.Write, path: dest, rule: code.rule, hint: flag("--allow-write", dest), plants: true}
	switch {
	case wasCode && (was.rule == ruleOwn || e.watches.has(path)):
		return &refusal{op: flow.Write, path: path, rule: was.rule}
	case !isCode && !d.Type().IsRegular() && e.leadsToCode(dest):
		refused.rule = "folder of a protected path"
		return refused
	case !isCode:
		if wasCode {
			_, _ = e.accepted(path) // so that it may come back
		}
		return nil
	case wasCode && gitPart(path) != "" && gitPart(path) == gitPart(dest) && parent(dest) != e.repo.Common && !within(dest, e.repo.Common+"/hooks"):
		return nil // a repository moves with all that it had
	}
	f, err := os.OpenFile(path, readFlags, 0)
	if err != nil {
		return refused
	}
	defer f.Close()
	content, err := readAll(f)
	if err != nil || mayChangeUnseen(f) {
		return refused
	}
	if _, adds := e.vetter.Vet(e.write(dest, code, e.history.last(dest), content)); adds {
		return refused
	}
	return nil
}
