package system

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/rontye/rontye/internal/keyfile"
	"github.com/rontye/rontye/tls"
)

// loadCA reads the lasting CA, and makes it if there is none.
func loadCA() (*tls.CA, error) {
	if err := needNetAdmin(); err != nil {
		return nil, err
	}
	home, err := findHome()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(home, "gateway", "ca.key")
	text, err := keyfile.LoadOr(path, tls.NewLastingCA)
	if err != nil {
		return nil, fmt.Errorf("keep the gateway's CA: %w", err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
		return nil, fmt.Errorf("others can read %s; remove it to get a new CA, or chmod 600", path)
	}
	ca, err := tls.ParseCA(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return ca, nil
}

// ExportCA returns the CA's certificate.
func ExportCA() ([]byte, error) {
	ca, err := loadCA()
	if err != nil {
		return nil, err
	}
	return ca.PEM(), nil
}

// InstallCA adds the CA to the system's roots, and returns the file that it wrote.
func InstallCA() (string, error) {
	certificate, err := ExportCA()
	if err != nil {
		return "", err
	}
	return changeRoots(func(path string) error {
		return errors.Join(os.WriteFile(path, certificate, 0o644), os.Chmod(path, 0o644))
	})
}

// UninstallCA undoes InstallCA. The key stays.
func UninstallCA() (string, error) {
	return changeRoots(func(path string) error {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}, "--fresh") // or Debian's tool leaves links to the file
}

func changeRoots(change func(path string) error, debianFlags ...string) (string, error) {
	for _, store := range []struct {
		dir, tool string
		args      []string
	}{
		{"/etc/pki/ca-trust/source/anchors", "update-ca-trust", nil},                // Fedora
		{"/etc/ca-certificates/trust-source/anchors", "update-ca-trust", nil},       // Arch
		{"/etc/pki/trust/anchors", "update-ca-certificates", nil},                   // SUSE
		{"/usr/local/share/ca-certificates", "update-ca-certificates", debianFlags}, // Debian, Alpine
	} {
		if _, err := os.Stat(store.dir); err != nil {
			continue
		}
		path := filepath.Join(store.dir, "rontye-gateway.crt")
		if err := change(path); err != nil {
			return "", err
		}
		if out, err := exec.Command(store.tool, store.args...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w: %s", store.tool, err, out)
		}
		return path, nil
	}
	return "", errors.New("this system's store of roots is not known; add the output of rontye ca export to it")
}
