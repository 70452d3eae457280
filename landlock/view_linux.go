package landlock

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// viewSet numbers the files and folders behind the views of a run.
type viewSet struct {
	mu    sync.Mutex
	count int
	// byPath holds the views of a tree that has no mounts of its own.
	byPath sync.Map
}

func (s *viewSet) served(path string) ([]byte, bool) {
	v, ok := s.byPath.Load(path)
	content, _ := v.([]byte)
	return content, ok
}

// serve is Show without mounts.
func (b *Broker) serve(views []View) (err error) {
	for _, v := range views {
		if within(v.Path, b.plan.Private) {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(v.Path), 0o700), os.WriteFile(v.Path, v.Content, cmp.Or(v.Mode, 0o644)))
		} else if !v.Mounted {
			b.views.byPath.Store(v.Path, v.Content)
		}
	}
	return err
}

// Show adds views to the run. Sandboxes already running inside do not see them.
func (b *Broker) Show(views []View) error {
	if len(views) == 0 || b.plan.Shared {
		return b.serve(views)
	}
	b.views.mu.Lock()
	defer b.views.mu.Unlock()
	// A link made meanwhile could lead a mount astray.
	b.names.RLock()
	defer b.names.RUnlock()
	root, err := os.OpenRoot(b.init + "/root")
	if err != nil {
		return err
	}
	defer root.Close()
	var steps []step
	for _, v := range views {
		more, alone, err := b.stage(root, v)
		if steps = append(steps, more...); err == nil && alone {
			steps, err = nil, b.enter("mnt", steps...)
		}
		if err != nil {
			return fmt.Errorf("show %s: %w", v.Path, err)
		}
	}
	if err := b.enter("mnt", steps...); err != nil {
		return fmt.Errorf("show rontye's files inside the run: %w", err)
	}
	return nil
}

// seen returns the content of a small file of the run, or nil.
func (b *Broker) seen(path string) []byte {
	fd, err := pinExact(b.root, path)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	st, err := statFD(fd)
	if err != nil {
		return nil
	}
	content, _ := b.file(path, &st, fd).Content(1 << 20)
	return content
}

// stage writes a view's content into the run's /run, and returns the mounts
// that put it in its place. Alone means that later views may depend on them.
func (b *Broker) stage(root *os.Root, v View) (steps []step, alone bool, err error) {
	write := func(path string) error {
		return errors.Join(root.MkdirAll(filepath.Dir(path[1:]), 0o755), root.WriteFile(path[1:], v.Content, cmp.Or(v.Mode, 0o644)))
	}
	// The nearest of the path and its folders that exists.
	nearest := v.Path
	for ; nearest != "/"; nearest = filepath.Dir(nearest) {
		if _, err := root.Lstat(nearest[1:]); err == nil {
			break
		}
	}
	run, errRun := statAt(b.root, "run")
	at, errAt := statAt(b.root, "."+nearest)
	if err := errors.Join(errRun, errAt); err != nil {
		return nil, false, err
	}
	if idOf(&at).Dev == idOf(&run).Dev && within(v.Path, "/run") {
		return nil, false, write(v.Path)
	}
	b.views.count++
	backing := b.plan.Private + "/.views/" + strconv.Itoa(b.views.count)
	if nearest == v.Path {
		return []step{bindStep(backing, v.Path)}, false, write(backing)
	}
	if nearest == "/" {
		return nil, false, fs.ErrNotExist
	}
	// There is nothing to mount on, so a copy of the folder takes its place, with
	// each old entry bound into it.
	if err := write(backing + v.Path[len(nearest):]); err != nil {
		return nil, false, err
	}
	entries, err := fs.ReadDir(root.FS(), nearest[1:])
	for _, e := range entries {
		from, to := nearest+"/"+e.Name(), backing+"/"+e.Name()
		if e.Type()&fs.ModeSymlink != 0 {
			target, failed := root.Readlink(from[1:])
			err = errors.Join(err, failed, root.Symlink(target, to[1:]))
		} else {
			err = errors.Join(err, placeholder(root.Name()+to, e.IsDir()))
			steps = append(steps, bindStep(from, to))
		}
	}
	// A new entry in the copy would vanish with the run.
	readOnly := []unix.MountAttr{{Attr_set: unix.MOUNT_ATTR_RDONLY}}
	return append(steps, bindStep(backing, nearest),
		sys(unix.SYS_MOUNT_SETATTR, num(unix.AT_FDCWD), str(nearest), num(0), argument{data: memory(readOnly)}, num(unix.MOUNT_ATTR_SIZE_VER0))), true, err
}

func bindStep(from, to string) step {
	return sys(unix.SYS_MOUNT, str(from), str(to), num(0), num(unix.MS_BIND|unix.MS_REC))
}
