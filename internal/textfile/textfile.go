// Package textfile reads the small text files that people write by hand.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the bytes of a regular file of at most limit bytes. A cloned
// repository can put a link to a pipe or a device under any name, so neither
// is read or waited for.
func Read(path string, limit int64) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, limit>>20)
	}
	return data, err
}

// Decode turns UTF-8, or UTF-16 with a byte order mark, into text. Anything
// else is an error that gives path and the line.
func Decode(path string, data []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	if i := bytes.IndexAny(text, "\x00"+string(utf8.RuneError)); i >= 0 {
		return "", fmt.Errorf("%s:%d: this is not UTF-8 text; save the file as UTF-8", path, 1+bytes.Count(text[:i], []byte("\n")))
	}
	return string(text), nil
}
