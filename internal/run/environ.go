package run

import (
	"slices"
	"strings"
)

// environ is a list of NAME=value.
type environ []string

func (e environ) get(name string) string {
	for _, entry := range slices.Backward(e) {
		if rest, ok := strings.CutPrefix(entry, name); ok && strings.HasPrefix(rest, "=") {
			return rest[1:]
		}
	}
	return ""
}

func (e environ) without(names ...string) environ {
	return slices.DeleteFunc(slices.Clone(e), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name)
	})
}

func (e environ) with(entries ...string) environ {
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i], _, _ = strings.Cut(entry, "=")
	}
	return append(e.without(names...), entries...)
}
