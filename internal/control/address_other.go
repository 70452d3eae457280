//go:build !linux

package control

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

func address(home, name string) string { return filepath.Join(home, "control", name) }

func listen(home, name string) (net.Listener, error) {
	path := address(home, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	_ = os.Remove(path) // the caller has the run or the port, so it is a dead process's
	return net.Listen("unix", path)
}

// absent takes any failure for no console, but those that a busy run could bring about.
func absent(err error) bool {
	return !os.IsTimeout(err) && !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE)
}
