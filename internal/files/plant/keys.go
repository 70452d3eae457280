package plant

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/BurntSushi/toml"
	"github.com/goccy/go-yaml"
	"github.com/tidwall/pretty"
)

// tree is a decoded file. Its shape is its agent's business.
type tree = map[string]any

func decode(f Format, content []byte) (t tree, err error) {
	content = bytes.TrimPrefix(content, []byte("\ufeff"))
	switch {
	case len(bytes.TrimSpace(content)) == 0:
	case f == TOML:
		err = toml.Unmarshal(content, &t)
	case f == YAML:
		err = yaml.Unmarshal(content, &t)
	default:
		content = pretty.Spec(content)
		if !json.Valid(content) {
			return nil, errors.New("not JSON")
		}
		d := json.NewDecoder(bytes.NewReader(content))
		d.UseNumber()
		err = d.Decode(&t)
	}
	return t, err
}

func encode(f Format, t tree) ([]byte, error) {
	switch f {
	case TOML:
		return toml.Marshal(t)
	case YAML:
		return yaml.Marshal(t)
	}
	var out bytes.Buffer
	e := json.NewEncoder(&out)
	e.SetEscapeHTML(false)
	e.SetIndent("", "  ")
	err := e.Encode(t)
	return out.Bytes(), err
}

func vetKeys(w Write) (kept []byte, adds bool, err error) {
	now, err := decode(w.Format, w.New)
	if err != nil {
		return nil, false, err
	}
	old, _ := decode(w.Format, w.Old) // then all of it is new
	earlier := sync.OnceValue(func() (trees []tree) {
		for _, content := range w.Earlier() {
			t, _ := decode(w.Format, content)
			trees = append(trees, t)
		}
		return trees
	})
	for _, key := range w.Keys {
		visit(now, nil, strings.Split(key, "."), func(holder tree, path []string) {
			name := path[len(path)-1]
			covers := func(t tree) bool { return covered(holder[name], lookup(t, path)) }
			if covers(old) || slices.ContainsFunc(earlier(), covers) {
				return
			}
			if adds, holder[name] = true, lookup(old, path); holder[name] == nil {
				delete(holder, name)
			}
		})
	}
	if !adds {
		return nil, false, nil
	}
	kept, err = encode(w.Format, now)
	return kept, true, err
}

// visit calls f for each value at a pattern. Where that is a table, such as the
// MCP servers, it calls f for each entry, so that the others can stay.
func visit(node any, path, pattern []string, f func(holder tree, path []string)) {
	for i, element := range elements(node) {
		if pattern[0] == "*" && len(pattern) > 1 {
			visit(element, append(path, strconv.Itoa(i)), pattern[1:], f)
		}
	}
	table, _ := node.(tree)
	for name, value := range table {
		if pattern[0] != "*" && pattern[0] != name {
			continue
		}
		at := append(slices.Clip(path), name)
		if entries, isTable := value.(tree); len(pattern) > 1 {
			visit(value, at, pattern[1:], f)
		} else if !isTable {
			f(table, at)
		} else {
			for entry := range entries {
				f(entries, append(slices.Clip(at), entry))
			}
		}
	}
}

func elements(node any) (list []any) {
	if tables, ok := node.([]tree); ok { // TOML's arrays of tables
		for _, t := range tables {
			list = append(list, t)
		}
		return list
	}
	list, _ = node.([]any)
	return list
}

func lookup(node any, path []string) any {
	for _, name := range path {
		table, _ := node.(tree)
		list := elements(node)
		if node = table[name]; list != nil {
			if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(list) {
				node = list[i]
			}
		}
	}
	return node
}

// covered reports whether now runs nothing that was did not. A list may lose
// whole hooks, but not words: those may be a command's arguments.
func covered(now, was any) bool {
	if table, isTable := now.(tree); now == nil || now == false || isTable && len(table) == 0 || reflect.DeepEqual(now, was) {
		return true
	}
	list := elements(now)
	return list != nil && !slices.ContainsFunc(list, func(element any) bool {
		_, isTable := element.(tree)
		return !isTable || !slices.ContainsFunc(elements(was), func(old any) bool { return reflect.DeepEqual(element, old) })
	})
}
