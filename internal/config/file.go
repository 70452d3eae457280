package config

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/rontye/rontye/internal/textfile"
)

const (
	maxFile = 16 << 20
	// maxNesting is far above what any key takes. The TOML parser's time and
	// memory grow with the square of the depth.
	maxNesting = 200
)

// settings is a file as written. Nil means that the key is absent.
type settings struct {
	Mode    *string
	Network struct {
		Allow, Deny, Passthrough []string
		QUIC                     *string
		Publish                  []Publish
	}
	Files struct {
		DenyRead     []string `toml:"deny_read"`
		AllowRead    []string `toml:"allow_read"`
		AllowWrite   []string `toml:"allow_write"`
		AllowSockets []string `toml:"allow_sockets"`
	}
	Said struct {
		Enforce *bool
		Expect  []string
	}
	Tools struct {
		Deny []struct{ Name, Match, Reason string }
	}
	Secrets struct {
		Mask *bool
		Bind map[string][]string
	}
	Guardrail struct {
		Judge, Listen   *string
		Upstream, Codec map[string]string
	}
	Gateway struct {
		Intercept []string
		Metrics   *string
	}
}

const (
	knownKeys = `mode network network.allow network.deny network.passthrough network.quic network.publish
		files files.deny_read files.allow_read files.allow_write files.allow_sockets said said.enforce said.expect
		tools tools.deny tools.deny.name tools.deny.match tools.deny.reason secrets secrets.mask
		guardrail guardrail.judge guardrail.listen gateway gateway.intercept gateway.metrics ` + openTables
	// openTables have keys of the user's choosing.
	openTables = "secrets.bind guardrail.upstream guardrail.codec"
)

// file is a parsed configuration file.
type file struct {
	settings
	path, text string
	sum        [sha256.Size]byte // of the very bytes that were parsed
}

func readFile(path string) (*file, error) {
	data, err := textfile.Read(path, maxFile)
	if err != nil {
		return nil, err
	}
	return parseFile(path, data)
}

func parseFile(path string, data []byte) (*file, error) {
	text, err := textfile.Decode(path, data)
	if err != nil {
		return nil, err
	}
	if line := tooDeep(text); line > 0 {
		return nil, fmt.Errorf("%s:%d: nested more than %d deep", path, line, maxNesting)
	}
	f := &file{path: path, text: text, sum: sha256.Sum256(data)}
	meta, err := toml.Decode(text, &f.settings)
	if syntax, ok := errors.AsType[toml.ParseError](err); ok {
		return nil, fmt.Errorf("%s:%d: %s", path, syntax.Position.Line, syntax.Message)
	}
	// The decoder's own list of leftovers would let Mode pass for mode.
	known, open := strings.Fields(knownKeys), strings.Fields(openTables)
	for _, key := range meta.Keys() {
		name := key.String()
		if slices.Contains(open, name) && meta.Type(key...) != "Hash" && meta.Type(key...) != "" {
			return nil, fmt.Errorf("%s: %s must be a table, as in { name = … }", f.position(key, ""), name)
		}
		if !slices.Contains(known, name) && !slices.Contains(open, key[:len(key)-1].String()) {
			return nil, fmt.Errorf("%s: unknown key %s; the nearest is %s", f.position(key, ""), name, nearest(name, known))
		}
	}
	if err != nil {
		return nil, typeError(path, err)
	}
	return f, nil
}

// typeError rewords the decoder's complaint about a value of the wrong type,
// which it gives only as text and in Go's terms.
func typeError(path string, err error) error {
	var line int
	var key string
	if _, scanErr := fmt.Sscanf(err.Error(), "toml: line %d (last key %q)", &line, &key); scanErr != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	want := "a table"
	switch text := err.Error(); {
	case key == "tools.deny":
		want = "tables, each headed [[tools.deny]]"
	case strings.HasSuffix(text, "slice"):
		want = "a list in square brackets"
	case strings.HasSuffix(text, "string"):
		want = "text in quotes"
	case strings.HasSuffix(text, "boolean"):
		want = "true or false"
	}
	return fmt.Errorf("%s:%d: %s takes %s", path, line, key, want)
}

// tooDeep gives the first line on which brackets or a dotted key pass
// maxNesting, or 0. Quotes are not looked at: no honest value comes near.
func tooDeep(text string) int {
	line, depth, dots := 1, 0, 0
	for _, c := range []byte(text) {
		switch c {
		case '\n':
			line, dots = line+1, 0
		case ',':
			dots = 0
		case '.':
			dots++
		case '[', '{':
			depth++
		case ']', '}':
			depth = max(depth-1, 0)
		}
		if depth > maxNesting || dots > maxNesting {
			return line
		}
	}
	return 0
}

// probe fails to decode, which is the one way to have the library give a key's line.
type probe struct{}

func (*probe) UnmarshalTOML(any) error { return errors.ErrUnsupported }

// position gives file:line for a key, or for the line at or after it that holds value.
func (f *file) position(key toml.Key, value string) string {
	var root toml.Primitive
	meta, err := toml.Decode(f.text, &root)
	if err != nil {
		return f.path
	}
	line := keyLine(&meta, root, key)
	if line == 0 {
		return f.path
	}
	if value != "" {
		for i, text := range strings.Split(f.text, "\n")[line-1:] {
			if strings.Contains(text, `"`+value+`"`) || strings.Contains(text, "'"+value+"'") {
				line += i
				break
			}
		}
	}
	return f.path + ":" + strconv.Itoa(line)
}

func keyLine(meta *toml.MetaData, node toml.Primitive, key toml.Key) int {
	if len(key) == 0 {
		failure, _ := errors.AsType[toml.ParseError](meta.PrimitiveDecode(node, &probe{}))
		return failure.Position.Line
	}
	var tables []map[string]toml.Primitive
	if meta.PrimitiveDecode(node, &tables) != nil {
		tables = make([]map[string]toml.Primitive, 1)
		if meta.PrimitiveDecode(node, &tables[0]) != nil {
			return 0
		}
	}
	for _, table := range tables {
		if child, ok := table[key[0]]; ok {
			return keyLine(meta, child, key[1:])
		}
	}
	return 0
}

// nearest picks the known key that takes the fewest edits, counting a key in
// the wrong table as one.
func nearest(name string, known []string) string {
	name = strings.ToLower(name[:min(len(name), 100)])
	leaf := func(s string) string { return s[strings.LastIndexByte(s, '.')+1:] }
	cost := func(key string) int { return min(distance(name, key), distance(leaf(name), leaf(key))+1) }
	return slices.MinFunc(known, func(a, b string) int { return cost(a) - cost(b) })
}

func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// ParsePublish reads [HOSTPORT:]PORT.
func ParsePublish(s string) (Publish, error) {
	outer, inner, two := strings.Cut(strings.TrimSpace(s), ":")
	if !two {
		inner = outer
	}
	host, hostErr := strconv.ParseUint(outer, 10, 16)
	inside, insideErr := strconv.ParseUint(inner, 10, 16)
	if hostErr != nil || insideErr != nil || host == 0 || inside == 0 {
		return Publish{}, fmt.Errorf("%q is not PORT or HOSTPORT:PORT, each from 1 to 65535", s)
	}
	return Publish{uint16(host), uint16(inside)}, nil
}

// UnmarshalText lets a file give 3000 or "8080:3000".
func (p *Publish) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePublish(string(text))
	return err
}
