package config

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// trustEntry gives the file that vouches for f, and what it must hold. The
// path counts too, since it gives relative paths their meaning.
func (p Places) trustEntry(f *file) (string, []byte) {
	name := fmt.Sprintf("%x", sha256.Sum256([]byte(f.path)))
	return filepath.Join(p.Home, "trusted", name), fmt.Appendf(nil, "%x  %s\n", f.sum, f.path)
}

func (p Places) trusts(f *file) bool {
	entry, want := p.trustEntry(f)
	got, err := os.ReadFile(entry)
	return err == nil && bytes.Equal(got, want)
}

// Trust accepts the project file at path as it now is, if it is valid. It
// returns the keys in it that loosen the defaults.
func (p Places) Trust(path string) ([]string, error) {
	f, err := readFile(path)
	if err != nil {
		return nil, err
	}
	trial := newConfig(p)
	if err := trial.add(f, filepath.Dir(path), false); err != nil {
		return nil, err
	}
	entry, content := p.trustEntry(f)
	if err := os.MkdirAll(filepath.Dir(entry), 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(entry, content, 0o600); err != nil {
		return nil, err
	}
	if len(trial.LeftOut) == 0 {
		return nil, nil
	}
	return trial.LeftOut[0].Keys, nil
}
