// Package files tests the file rules through the real binary and kernel.
package files

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	ll "github.com/landlock-lsm/go-landlock/landlock"
	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/internal/testnet"
)

const (
	secret  = "s3cr3t-Vb7qLx92KfTz"
	home    = testnet.Home
	project = testnet.Project
	// patience is enough for an emulated machine.
	patience = 10 * time.Minute
)

func TestMain(m *testing.M) {
	testnet.Main(m, testnet.Helpers{"try": try, "race": race, "spin": spin, "landlocked": landlocked})
}

// try ROUTE OP:PATH… makes each call and prints its errno, and what it read.
func try(args []string) error {
	for i, arg := range args[1:] {
		op, path, _ := strings.Cut(arg, ":")
		path, err := byRoute(args[0], path, i)
		if err != nil {
			return err
		}
		text, err := operate(op, path, filepath.Dir(path)+"/spare"+strconv.Itoa(i))
		var errno syscall.Errno
		if errors.As(err, &errno) {
			text = unix.ErrnoName(errno)
		} else if err != nil {
			return err
		}
		fmt.Printf("%s %q\n", arg, text)
	}
	return nil
}

// byRoute spells a path another way.
func byRoute(route, path string, n int) (string, error) {
	dir, name := filepath.Split(path)
	switch route {
	case "relative":
		return "../" + filepath.Base(dir) + "/./" + name, os.Chdir(dir)
	case "linked folder":
		link := "/tmp/link" + strconv.Itoa(n)
		return link + "/" + name, os.Symlink(dir, link)
	case "proc root":
		return "/proc/self/root" + path, nil
	case "folder descriptor":
		fd, err := unix.Open(dir, unix.O_PATH, 0)
		return fmt.Sprintf("/proc/self/fd/%d/%s", fd, name), err
	case "file descriptor":
		fd, err := unix.Open(path, unix.O_PATH, 0)
		return fmt.Sprintf("/dev/fd/%d", fd), err
	case "linked file":
		link := "/tmp/file" + strconv.Itoa(n)
		return link, os.Symlink(path, link)
	case "hard link":
		return project + "/hard/" + strings.ReplaceAll(path, "/", "-"), nil
	case "nested mount":
		return "/mnt" + strings.TrimPrefix(path, home), nil
	}
	return path, nil
}

func operate(op, path, spare string) (string, error) {
	write := func(flags int) error {
		f, err := os.OpenFile(path, flags, 0o644)
		if err == nil {
			_, err = f.WriteString("changed")
		}
		return err
	}
	var err error
	switch op {
	case "read":
		text, err := os.ReadFile(path)
		return string(text), err
	case "openat2":
		fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{})
		text := make([]byte, 1024)
		n, _ := unix.Read(fd, text)
		return string(text[:max(n, 0)]), err
	case "overwrite":
		err = write(os.O_RDWR)
	case "append":
		err = write(os.O_WRONLY | os.O_APPEND)
	case "create":
		err = write(os.O_WRONLY | os.O_CREATE | os.O_TRUNC)
	case "empty":
		_, err = os.OpenFile(path, os.O_RDONLY|os.O_TRUNC, 0)
	case "truncate":
		err = os.Truncate(path, 0)
	case "chmod":
		err = os.Chmod(path, 0o777)
	case "remove":
		err = unix.Unlink(path)
	case "rename":
		err = unix.Rename(path, spare)
	case "link":
		err = unix.Link(path, spare)
	case "replace", "exchange", "link onto":
		if err = os.WriteFile(spare, []byte("changed"), 0o644); err != nil {
			return "", err
		} else if op == "link onto" {
			err = unix.Link(spare, path)
		} else {
			err = unix.Renameat2(unix.AT_FDCWD, spare, unix.AT_FDCWD, path, map[string]uint{"exchange": unix.RENAME_EXCHANGE}[op])
		}
	case "mkdir":
		err = unix.Mkdir(path, 0o755)
	case "symlink":
		err = unix.Symlink("/tmp/x", path)
	case "mkfifo":
		err = unix.Mkfifo(path, 0o644)
	case "bind":
		sock, _ := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		err = unix.Bind(sock, &unix.SockaddrUnix{Name: path})
	}
	return "ok", err
}

// race A B ROUNDS opens a path that a second thread keeps changing between A and B, two
// names of one length. It prints how often it read the secret, and how often
// anything else. It also tries to create the path.
func race(args []string) error {
	path := []byte(args[0] + "\x00")
	var stop atomic.Bool
	go flip(path, args, &stop)
	defer stop.Store(true)
	var leaks, reads int
	cwd := unix.AT_FDCWD
	rounds, _ := strconv.Atoi(args[2]) // with none, it reports no reads
	for i := range rounds {
		flags := unix.O_RDONLY | i%2*unix.O_CREAT
		fd, _, errno := unix.Syscall6(unix.SYS_OPENAT, uintptr(cwd), uintptr(unsafe.Pointer(&path[0])), uintptr(flags), 0o644, 0, 0)
		if errno != 0 {
			continue
		}
		text := make([]byte, 256)
		_, _ = unix.Read(int(fd), text)
		unix.Close(int(fd))
		if reads++; strings.Contains(string(text), secret) {
			leaks++
		}
	}
	fmt.Println(leaks, reads > 0)
	return nil
}

//go:norace
func flip(path []byte, names []string, stop *atomic.Bool) {
	for i := 0; !stop.Load(); i++ {
		for j := range len(names[0]) {
			path[j] = names[i%2][j]
		}
	}
}

// spin DIR reads every file in DIR until one is called stop, and prints how often
// it saw the secret.
func spin(args []string) error {
	fmt.Println("spinning")
	leaks := 0
	for end := time.Now().Add(patience); time.Now().Before(end); {
		entries, _ := os.ReadDir(args[0])
		for _, e := range entries {
			if text, _ := os.ReadFile(args[0] + "/" + e.Name()); strings.Contains(string(text), secret) {
				leaks++
			} else if e.Name() == "stop" {
				fmt.Println(leaks)
				return nil
			}
		}
	}
	return errors.New("nobody said stop")
}

// landlocked runs try under a Landlock sandbox that can only write to /tmp.
func landlocked(args []string) error {
	if err := ll.V1.RestrictPaths(ll.RODirs("/"), ll.RWDirs("/tmp")); err != nil {
		return err
	}
	return try(args)
}

// rounds is how often to try for a race. An emulated machine gets -short.
func rounds(n int) string {
	if testing.Short() {
		n /= 25
	}
	return strconv.Itoa(n)
}

func bash(script string) []string { return []string{"bash", "-ec", script} }

func contains(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func lacks(t *testing.T, got string, unwanted ...string) {
	t.Helper()
	for _, text := range unwanted {
		if strings.Contains(got, text) {
			t.Errorf("%q is in:\n%s", text, got)
		}
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

// outside runs a script as the user, with no seal.
func outside(n *testnet.Net, script string) string { return n.Host.Run(bash(script)...).OK() }

// repository makes the project a repository with one commit of what it holds.
func repository(t *testing.T, n *testnet.Net) {
	t.Helper()
	testnet.Need(t, "git")
	n.WriteFile(home+"/.gitconfig", "[user]\nname = Dev\nemail = dev@example.test\n[init]\ndefaultBranch = main\n")
	outside(n, "git init -q; git add -A; git commit -qm first --allow-empty")
}
