package testnet

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const reexecVar = "TESTNET_USERNS"

// user is who commands run as: root's tests borrow an id that needs no account.
func user() (uid, gid int) {
	if os.Getuid() == 0 {
		return 23456, 23456
	}
	return os.Getuid(), os.Getgid()
}

// reexec runs an ordinary user's tests in a user namespace. The user keeps the
// same id there and holds ambient capabilities, which commands do not get.
func reexec() (ran bool, code int, err error) {
	if os.Getuid() == 0 || os.Getenv(reexecVar) != "" {
		return false, 0, nil
	}
	self, err := os.Executable()
	if err != nil {
		return false, 0, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), reexecVar+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	uid, gid := user()
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		AmbientCaps: capabilities(),
		Pdeathsig:   unix.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return false, 0, fmt.Errorf("make a user namespace: %w", err)
	}
	_ = cmd.Wait()
	return true, exitCode(cmd.ProcessState), nil
}

func capabilities() []uintptr {
	return []uintptr{
		unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BIND_SERVICE,
		unix.CAP_SYS_PTRACE, unix.CAP_DAC_OVERRIDE,
	}
}

// probe tries what a network needs: namespaces for the test, and a user
// namespace for the user.
func probe() error {
	result := make(chan error)
	onSpareThread(func() {
		if err := unshare(); err != nil {
			result <- err
			return
		}
		cmd := exec.Command("/bin/sh", "-c", "! command -v unshare || unshare --user --map-root-user --net true")
		cmd.Dir = "/"
		setIdentity(cmd, false)
		cmd.Env = []string{"PATH=/usr/bin:/bin"}
		if out, err := cmd.CombinedOutput(); err != nil {
			result <- fmt.Errorf("an ordinary user cannot make namespaces: %w: %s", err, out)
			return
		}
		result <- nil
	})
	return <-result
}

func setIdentity(cmd *exec.Cmd, privileged bool) {
	if cmd.SysProcAttr == nil {
		// A session of its own keeps the command off the developer's terminal.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	}
	cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
	switch root := os.Getuid() == 0; {
	case root && !privileged:
		uid, gid := user()
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	case !root && privileged:
		cmd.SysProcAttr.AmbientCaps = capabilities()
	}
}

// withUserFiles changes the ids of the calling thread alone, which is locked.
func withUserFiles(f func() error) error {
	uid, gid := user()
	if err := errors.Join(unix.Setfsgid(gid), unix.Setfsuid(uid)); err != nil {
		return err
	}
	err := f()
	return errors.Join(err, unix.Setfsuid(os.Getuid()), unix.Setfsgid(os.Getgid()))
}

// dropInheritable keeps the thread's capabilities from what it executes.
// The ambient set is cut down with the inheritable one.
func dropInheritable() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return unix.Capset(&header, &sets[0])
}
