package landlock

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// bind is a copy of a mount tree, taken before its place is covered.
type bind struct {
	path  string
	fd    int
	isDir bool
}

// Mount applies the plan to the calling process's mount and PID namespaces,
// which must be new.
func Mount(p Plan) error {
	// Mounts that the host makes later would arrive writable.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	devices, err := clone(hostDevices(), 0)
	if err != nil {
		return err
	}
	writable, err := clone(p.Writable, unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return err
	}
	// These parts of /run hold programs, drivers and disks rather than sockets.
	visible, err := clone(slices.Concat(p.Visible, []string{
		"/run/current-system", "/run/booted-system", "/run/wrappers", "/run/opengl-driver", "/run/media",
	}), unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return err
	}
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NODEV}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &attr); err != nil {
		return fmt.Errorf("make mounts read-only: %w", err)
	}
	// A writable folder that holds one of the run's own mounts must come first.
	var late []bind
	for _, b := range writable {
		if isOwn(b.path) {
			late = append(late, b)
		} else if err := b.attach(); err != nil {
			return err
		}
	}
	if err := mountOwn(p); err != nil {
		return err
	}
	for _, b := range slices.Concat(devices, visible, late) {
		if err := b.attach(); err != nil {
			return err
		}
	}
	return nil
}

// isOwn reports whether path lies where mountOwn covers the host.
func isOwn(path string) bool {
	return within(path, "/dev") || within(path, "/run") || within(path, "/proc")
}

func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

func mountOwn(p Plan) error {
	const plain = unix.MS_NOSUID | unix.MS_NODEV
	for _, m := range []struct {
		kind, path string
		flags      uintptr
		options    string
	}{
		{"proc", "/proc", plain | unix.MS_NOEXEC, ""},
		{"tmpfs", "/run", plain, "mode=755"},
		{"tmpfs", "/dev", plain, "mode=755"},
		{"devpts", "/dev/pts", unix.MS_NOSUID | unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=620"},
	} {
		if err := os.MkdirAll(m.path, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.kind, m.path, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount a new %s: %w", m.path, err)
		}
	}
	return errors.Join(
		os.Mkdir(p.Private, 0o755), os.Mkdir("/run/user", 0o755), os.Mkdir(p.Runtime(), 0o700), os.Mkdir("/dev/shm", 0o755),
		os.Symlink("pts/ptmx", "/dev/ptmx"), os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("fd/0", "/dev/stdin"), os.Symlink("fd/1", "/dev/stdout"), os.Symlink("fd/2", "/dev/stderr"),
	)
}

// hostDevices lists the devices that lead nowhere, and the GPUs.
func hostDevices() []string {
	devices := []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/dri", "/dev/kfd", "/dev/dxg"}
	if _, err := os.Lstat("/dev/nvidiactl"); err == nil {
		nvidia, _ := filepath.Glob("/dev/nvidia*") // the pattern is well formed
		devices = append(devices, nvidia...)
	}
	return devices
}

// clone copies the mounts at those paths that exist, parents first.
func clone(paths []string, attrs uint64) ([]bind, error) {
	var binds []bind
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			continue
		} else if err != nil {
			return nil, err
		}
		fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if err == nil {
			err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attrs})
		}
		if err != nil {
			return nil, fmt.Errorf("bind %s: %w", path, err)
		}
		binds = append(binds, bind{path, fd, info.IsDir()})
	}
	return binds, nil
}

func (b bind) attach() error {
	defer unix.Close(b.fd)
	var err error
	if isOwn(b.path) {
		err = placeholder(b.path, b.isDir)
	}
	if err == nil {
		err = unix.MoveMount(b.fd, "", unix.AT_FDCWD, b.path, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("bind %s: %w", b.path, err)
	}
	return nil
}

// placeholder makes something to mount on, in a tmpfs of the run's own.
func placeholder(path string, isDir bool) error {
	if isDir {
		return os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := unix.Mknod(path, unix.S_IFREG|0o644, 0); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}
