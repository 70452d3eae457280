//go:build !linux

package testnet

import (
	"errors"
	"net/netip"
	"os/exec"
)

var errNotLinux = errors.New("it needs Linux")

func reexec() (bool, int, error)           { return false, 0, nil }
func contain([]string) error               { return errNotLinux }
func probe() error                         { return errNotLinux }
func withUserFiles(func() error) error     { return errNotLinux }
func setIdentity(*exec.Cmd, bool)          {}
func (*Net) build() error                  { return errNotLinux }
func (*Side) addAddrs(...netip.Addr) error { return errNotLinux }
