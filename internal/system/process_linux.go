package system

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/rontye/rontye/internal/config"
)

// Enter starts this program again in a network namespace, given by its name
// under /run/netns or by a path. It returns if the process is already there.
func Enter(name string) error {
	path := name
	if !filepath.IsAbs(name) {
		path = filepath.Join("/run/netns", name)
	}
	target, err := netns.GetFromPath(path)
	if err != nil {
		return fmt.Errorf("--netns: open %s: %w", path, err)
	}
	defer target.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	here, err := netns.Get()
	if err != nil {
		return err
	}
	defer here.Close()
	if here.Equal(target) {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := netns.Set(target); err != nil {
		return fmt.Errorf("--netns: enter %s, which takes root: %w", path, err)
	}
	return syscall.Exec(self, os.Args, os.Environ())
}

func needNetAdmin() error {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil || sets[0].Effective&(1<<unix.CAP_NET_ADMIN) == 0 {
		return errors.New("the system-wide gateway needs root; try sudo")
	}
	return nil
}

// dropPrivileges keeps these capabilities alone, on every thread and for good.
func dropPrivileges(keep ...uint) error {
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	if err := unix.Capget(header, &sets[0]); err != nil {
		return err
	}
	var mask uint32
	for _, c := range keep {
		mask |= sets[0].Permitted & (1 << c)
	}
	*sets = [2]unix.CapUserData{{Effective: mask, Permitted: mask}}
	_, _, errno := psx.Syscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0)
	if errno == 0 {
		_, _, errno = psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0)
	}
	if errno != 0 {
		return fmt.Errorf("drop privileges: %w", errno)
	}
	return nil
}

// findHome gives RONTYE_HOME, unless another user could change what is in it.
func findHome() (string, error) {
	places, err := config.Locate("/")
	if err != nil {
		return "", err
	}
	for dir := places.Home; dir != "/"; dir = filepath.Dir(dir) {
		var st unix.Stat_t
		if unix.Stat(dir, &st) != nil {
			continue
		}
		if int(st.Uid) != os.Geteuid() && st.Uid != 0 && st.Mode&unix.S_ISVTX == 0 {
			return "", fmt.Errorf("%s belongs to another user, so the gateway cannot keep its key and records there; use sudo -H, or set RONTYE_HOME", dir)
		}
		break
	}
	return places.Home, nil
}
