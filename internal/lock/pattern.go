package lock

import (
	"errors"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

const (
	maxPattern      = 4096
	maxAlternatives = 256
)

// fold maps names that the system takes for the same to one.
func fold(s string) string {
	if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
		return strings.ToLower(s)
	}
	return s
}

// node is a place in a tree of all of a file's patterns, one level for each
// segment, so that a query walks its path once however many there are.
type node struct {
	ends    int // 1 + the index of the first pattern that ends here, or 0
	names   map[string]*node
	globs   map[string]*node
	anyDeep *node // after **
	repeats bool  // this is a ** node
}

func (f *File) add(written string) error {
	pattern := strings.ReplaceAll(strings.TrimSpace(written), `\`, "/")
	switch {
	case strings.HasPrefix(pattern, "!"):
		return errors.New("it cannot start with !: nothing can be taken out again")
	case strings.HasPrefix(pattern, "~"), strings.Contains(pattern, ":"):
		return errors.New("it cannot start with ~ or hold a colon: patterns start at the lock file's folder")
	case len(pattern) > maxPattern:
		return errors.New("it is longer than any path")
	case strings.ContainsFunc(pattern, func(r rune) bool { return r < ' ' }):
		return errors.New("it holds a control character; write / between folders")
	case !doublestar.ValidatePattern(pattern):
		return errors.New("it is not a valid glob")
	}
	alternatives := expandBraces(pattern, nil)
	if len(alternatives) > maxAlternatives {
		return errors.New("its braces give too many alternatives")
	}
	for _, alt := range alternatives {
		if slices.Contains(strings.Split(alt, "/"), "..") {
			return errors.New("it cannot hold a .. segment")
		}
		if alt = tidy(alt); alt == "" {
			return errors.New(`it is empty; "**" protects everything`)
		}
		n := f.root
		for seg := range strings.SplitSeq(fold(alt), "/") {
			if !doublestar.ValidatePattern(seg) {
				return errors.New("a class cannot hold a slash")
			}
			n = n.child(seg)
		}
		if n.ends == 0 {
			n.ends = len(f.Patterns) + 1
		}
	}
	f.Patterns = append(f.Patterns, tidy(pattern))
	return nil
}

func tidy(pattern string) string { return path.Clean("/" + pattern)[1:] }

// expandBraces appends each alternative of a valid glob to out, since one can
// hold a slash. It gives up soon after maxAlternatives.
func expandBraces(pattern string, out []string) []string {
	open, from, depth := 0, 0, 0
	var choices []string
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '[':
			i += max(strings.IndexByte(pattern[i:], ']'), 0)
		case c == '{':
			if depth++; depth == 1 {
				open, from = i, i+1
			}
		case depth == 1 && (c == ',' || c == '}'):
			choices, from = append(choices, pattern[from:i]), i+1
			if c == ',' {
				continue
			}
			for _, choice := range choices {
				if len(out) <= maxAlternatives {
					out = expandBraces(pattern[:open]+choice+pattern[from:], out)
				}
			}
			return out
		case c == '}':
			depth--
		}
	}
	return append(out, pattern)
}

func (n *node) child(seg string) *node {
	if seg == "**" {
		if n.repeats {
			return n
		}
		if n.anyDeep == nil {
			n.anyDeep = &node{repeats: true}
		}
		return n.anyDeep
	}
	children := &n.names
	if strings.ContainsAny(seg, "*?[") {
		children = &n.globs
	}
	if *children == nil {
		*children = map[string]*node{}
	}
	if (*children)[seg] == nil {
		(*children)[seg] = &node{}
	}
	return (*children)[seg]
}

// enter adds n to the live places, and the ** after it, which may match nothing.
func enter(live []*node, n *node) []*node {
	for ; n != nil && !slices.Contains(live, n); n = n.anyDeep {
		live = append(live, n)
	}
	return live
}

// match takes a path relative to the root. It gives the index of the first
// pattern that matches the path or a folder above it, or -1, and whether some
// pattern could still match further down. If hit is not nil, it is told of
// each pattern that matches.
func (f *File) match(rel string, hit func(pattern int)) (first int, deeper bool) {
	var a, b [16]*node
	live, next := enter(a[:0], f.root), b[:0]
	first, rel = -1, fold(rel)
	for {
		for _, n := range live {
			if n.ends > 0 && (first < 0 || n.ends-1 < first) {
				first = n.ends - 1
			}
			if n.ends > 0 && hit != nil {
				hit(n.ends - 1)
			}
		}
		if rel == "" || len(live) == 0 {
			return first, len(live) > 0
		}
		var seg string
		seg, rel, _ = strings.Cut(rel, string(filepath.Separator))
		for _, n := range live {
			if n.repeats {
				next = enter(next, n)
			}
			next = enter(next, n.names[seg])
			for glob, child := range n.globs {
				if doublestar.MatchUnvalidated(glob, seg) {
					next = enter(next, child)
				}
			}
		}
		live, next = next, live[:0]
	}
}
