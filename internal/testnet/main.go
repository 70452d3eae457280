package testnet

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Helpers are functions that the test binary runs in place of its tests when
// it is started as Helper says. An error goes to stderr, with exit code 1.
type Helpers map[string]func(args []string) error

// process is what all networks of a test binary share. Main sets it once.
var process struct {
	dir string
	err error // why the tests could not get a user namespace
}

// Main is the TestMain of a package that uses the test network. For an
// ordinary user it starts the tests again in a user namespace.
func Main(m *testing.M, helpers Helpers) { os.Exit(runMain(m, helpers)) }

func runMain(m *testing.M, helpers Helpers) int {
	if len(os.Args) > 2 && os.Args[1] == containFlag {
		return report(contain(os.Args[2:]))
	}
	if len(os.Args) > 2 && os.Args[1] == helperFlag {
		helper := helpers[os.Args[2]]
		if helper == nil {
			return report(fmt.Errorf("no helper %q", os.Args[2]))
		}
		return report(helper(os.Args[3:]))
	}
	var ran bool
	var code int
	if ran, code, process.err = reexec(); ran {
		return code
	}
	var err error
	if process.dir, err = os.MkdirTemp("", "testnet"); err != nil {
		return report(err)
	}
	defer os.RemoveAll(process.dir)
	if err := os.Mkdir(filepath.Join(process.dir, "bin"), 0o755); err != nil {
		return report(err)
	}
	return m.Run()
}

func report(err error) int {
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, err)
	return 1
}

const helperFlag = "-testnet.helper"

// Helper is the command line that runs one of Main's helpers, on either side
// or inside a run. Go makes its own system calls, so no library stands between
// a helper and the kernel; with CGO_ENABLED=0 it is a static binary.
func Helper(name string, args ...string) []string {
	return append([]string{helperPath, helperFlag, name}, args...)
}

var usable = sync.OnceValue(func() error {
	if process.dir == "" {
		panic("testnet: TestMain must call testnet.Main")
	}
	if process.err != nil {
		return process.err
	}
	return probe()
})

// Install puts rontye on the PATH of both sides. Net.Rontye and Net.Command do
// it unasked.
func (n *Net) Install() {
	n.t.Helper()
	n.must(install())
}

var install = sync.OnceValue(func() error {
	target := filepath.Join(process.dir, "bin", "rontye")
	if built := os.Getenv("RONTYE_TEST_BINARY"); built != "" {
		data, err := os.ReadFile(built)
		if err != nil {
			return err
		}
		return os.WriteFile(target, data, 0o755)
	}
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("find the module: %w", err)
	}
	flags, cgo := []string{"build", "-o", target}, "CGO_ENABLED=0"
	if os.Getenv("RONTYE_TEST_RACE") == "1" {
		// The detector needs cgo; the tags keep lookups as they are without it.
		flags, cgo = append(flags, "-race", "-tags=netgo,osusergo"), "CGO_ENABLED=1"
	}
	build := exec.Command("go", append(flags, "./cmd/rontye")...)
	build.Dir = filepath.Dir(strings.TrimSpace(string(gomod)))
	build.Env = append(os.Environ(), cgo)
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build rontye: %w\n%s", err, out)
	}
	return errors.Join(os.Chmod(target, 0o755), dependOn(build.Dir))
})

// dependOn lists each folder of the source. The test cache notes what a test
// opens but not what its children do, and would else keep a pass after the
// product has changed.
func dependOn(root string) error {
	return filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && path != root && strings.HasPrefix(d.Name(), ".") {
			return fs.SkipDir
		}
		return err
	})
}
