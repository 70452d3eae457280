package control

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"

	"github.com/BurntSushi/toml"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/policy"
	"github.com/rontye/rontye/internal/textfile"
)

const (
	maxConfig = 16 << 20
	// maxTries bounds the places that are tried for each form of edit.
	maxTries = 32
)

// ConfigPath is the file that keeps what is allowed always.
func ConfigPath(home string) string { return filepath.Join(home, "config.toml") }

// SaveAllow adds a rule to the user's own configuration.
func SaveAllow(home string, rule *policy.Rule) error {
	return save(home, "network", "allow", rule.String())
}

func save(home, table, key, value string) error {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return err
	}
	path := config.ResolveLinks(ConfigPath(home))
	// The new content's file is also the lock against another writer.
	next, err := os.OpenFile(path+".lock", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s is being changed; if it is not, remove %s.lock", path, path)
	} else if err != nil {
		return err
	}
	if err = errors.Join(writeEdited(next, path, table, key, value), next.Close()); err == nil {
		err = os.Rename(next.Name(), path)
	}
	if err != nil {
		_ = os.Remove(next.Name())
	}
	return err
}

func writeEdited(next *os.File, path, table, key, value string) error {
	data, err := textfile.Read(path, maxConfig)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	text, err := textfile.Decode(path, data)
	if err != nil {
		return err
	}
	if text, err = addToList(text, table, key, value); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if info, err := os.Stat(path); err == nil {
		_ = next.Chmod(info.Mode().Perm()) // 0600 will do where this fails
	}
	_, err = next.WriteString(text)
	return errors.Join(err, next.Sync())
}

// addToList puts value first in a list of a TOML text, and keeps all else as
// written. It tries the likely places, and lets the parser say which was right.
func addToList(text, table, key, value string) (string, error) {
	want := map[string]any{}
	if _, err := toml.Decode(text, &want); err != nil {
		return "", err
	}
	section, _ := want[table].(map[string]any)
	list, _ := section[key].([]any)
	if slices.Contains(list, any(value)) {
		return text, nil
	} else if section == nil {
		section = map[string]any{}
	}
	section[key], want[table] = append([]any{value}, list...), section

	quoted := strconv.Quote(value)
	entry := key + " = [\n  " + quoted + ",\n]\n"
	for _, edit := range [][2]string{
		{key + `["']?\s*=\s*\[[ \t]*(#.*)?\r?\n`, "  " + quoted + ",\n"},
		{key + `["']?\s*=\s*\[`, quoted + ", "},
		{`(?m)^\s*\[\s*` + table + `\s*\].*\n`, entry},
		{`(?m)^\s*\[\s*` + table + `\s*\].*\z`, "\n" + entry},
		{table + `\s*=\s*\{`, key + " = [" + quoted + "], "},
		{`\A\z`, "[" + table + "]\n" + entry},
		{`\A`, dotted(text, table, entry)},
		{`\z`, "\n[" + table + "]\n" + entry},
	} {
		for _, at := range regexp.MustCompile(edit[0]).FindAllStringIndex(text, maxTries) {
			edited, got := text[:at[1]]+edit[1]+text[at[1]:], map[string]any{}
			if _, err := toml.Decode(edited, &got); err == nil && reflect.DeepEqual(got, want) {
				return edited, nil
			}
		}
	}
	return "", fmt.Errorf("found no place for %s; add it to [%s] %s yourself", quoted, table, key)
}

// dotted spells the entry as table.key, for a file that spells the table so.
func dotted(text, table, entry string) string {
	if regexp.MustCompile(`(?m)^\s*` + table + `\.`).MatchString(text) {
		return table + "." + entry
	}
	return ""
}
