package system

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/redirect"
)

const stopWait = 30 * time.Second

// statePath names the file that the gateway of this network namespace holds locked.
func statePath() (string, error) {
	if err := needNetAdmin(); err != nil {
		return "", err
	}
	home, err := findHome()
	if err != nil {
		return "", err
	}
	var ns unix.Stat_t
	err = unix.Stat("/proc/self/ns/net", &ns)
	return filepath.Join(home, "gateway", fmt.Sprint("net-", ns.Ino, ".json")), err
}

func lockState(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		f.Close()
		return nil, redirect.ErrTaken
	}
	return f, nil
}

// writeState pads to a fixed size, so that one write replaces the last.
func writeState(f *os.File, s State) error {
	text, err := json.Marshal(s)
	if err == nil {
		_, err = f.WriteAt(fmt.Appendf(nil, "%-4095s\n", text), 0)
	}
	return err
}

// Status describes the gateway of this network namespace.
func Status() (s State, err error) {
	path, err := statePath()
	if err != nil {
		return s, err
	}
	if f, err := os.Open(path); err == nil {
		defer f.Close()
		holder := unix.Flock_t{Type: unix.F_WRLCK}
		if unix.FcntlFlock(f.Fd(), unix.F_GETLK, &holder) == nil && holder.Type != unix.F_UNLCK {
			_ = json.NewDecoder(f).Decode(&s) // empty while the gateway starts
			s.Running, s.PID = true, int(holder.Pid)
		}
	}
	s.Rules, err = redirect.SystemInstalled()
	return s, err
}

// Down stops the gateway of this network namespace if it runs, and removes what
// any has left.
func Down() error {
	s, err := Status()
	if s.Running && s.PID <= 0 {
		return errors.New("the gateway runs in another PID namespace; stop it there")
	} else if err == nil && s.Running {
		err = unix.Kill(s.PID, unix.SIGTERM)
	}
	for deadline := time.Now().Add(stopWait); err == nil && s.Running; s, err = Status() {
		if time.Now().After(deadline) {
			return fmt.Errorf("the gateway, process %d, did not stop", s.PID)
		}
		time.Sleep(20 * time.Millisecond)
	}
	if err != nil {
		return err
	}
	if err := redirect.RemoveSystem(); errors.Is(err, unix.EPERM) {
		return errors.New("a gateway with another RONTYE_HOME runs here; give this command the same one")
	} else if err != nil {
		return err
	}
	path, err := statePath()
	if err == nil {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
