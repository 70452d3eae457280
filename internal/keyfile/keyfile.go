// Package keyfile keeps the random keys that all of a user's runs share.
package keyfile

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Load reads the key at path, and makes it if there is none.
func Load(path string) ([]byte, error) {
	return LoadOr(path, func() ([]byte, error) { return []byte(rand.Text()), nil })
}

// LoadOr is Load for a key that create makes.
func LoadOr(path string, create func() ([]byte, error)) ([]byte, error) {
	if key, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return nil, err
	}
	defer os.Remove(f.Name())
	key, err := create()
	if err == nil {
		_, err = f.Write(key)
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	// Of runs that start together, the first to link wins.
	if err := os.Link(f.Name(), path); errors.Is(err, fs.ErrExist) {
		return os.ReadFile(path)
	} else if err != nil { // a file system without links
		return key, os.Rename(f.Name(), path)
	}
	return key, nil
}
