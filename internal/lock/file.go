// Package lock reads agent.lock files and says which paths they protect.
package lock

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"github.com/rontye/rontye/internal/textfile"
)

// Name is the lock file's name.
const Name = "agent.lock"

// Starter is a lock file that protects only itself.
const Starter = `# Paths that agents may read but not change. This file protects itself.
#
# Patterns start at this folder:
#   - lib/billing.go    # one file
#   - deploy            # a folder and all in it
#   - "*.lock"          # in this folder only; quote a leading * or {
#   - "**/*.pem"        # at any depth
version: 1
protect:
  - agent.lock
`

const (
	maxFile = 1 << 20
	// maxStructure bounds the YAML parser's work. A valid file has at most
	// two keys and two opening brackets.
	maxStructure = 100
	quoteHint    = `a pattern that starts with *, {, [ or & needs quotes, as in - "*.pem"`
)

// File is a parsed lock file.
type File struct {
	Path string
	// Patterns are tidied, in the file's order.
	Patterns []string

	root *node
}

// Root is the folder that the patterns start at.
func (f *File) Root() string { return filepath.Dir(f.Path) }

// Load reads the lock file at an absolute path.
func Load(path string) (*File, error) {
	data, err := textfile.Read(path, maxFile)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse reads data as the lock file at path. Errors give the line.
func Parse(path string, data []byte) (*File, error) {
	text, err := textfile.Decode(path, data)
	if err != nil {
		return nil, err
	}
	f := &File{Path: path, root: &node{}}
	// The lexer drops some tokens that no line end follows.
	keys, err := f.topLevel(strings.ReplaceAll(text, "\r\n", "\n") + "\n")
	if err != nil {
		return nil, err
	}
	for _, entry := range keys {
		switch key := entry.Key.GetToken(); key.Value {
		case "version":
			if entry.Value.GetToken().Value != "1" {
				return nil, f.errorAt(key, "version must be 1")
			}
		case "protect":
			if err := f.addAll(key, entry.Value); err != nil {
				return nil, err
			}
		default:
			return nil, f.errorAt(key, "unknown key %q; the keys are version and protect", key.Value)
		}
	}
	return f, nil
}

func (f *File) errorAt(t *token.Token, format string, args ...any) error {
	line := 1
	if t != nil {
		line = t.Position.Line
	}
	return fmt.Errorf("%s:%d: %w", f.Path, line, fmt.Errorf(format, args...))
}

// syntaxError is the part of the parser's error that leaves out its excerpt.
type syntaxError interface {
	error
	GetToken() *token.Token
	GetMessage() string
}

func (f *File) topLevel(text string) ([]*ast.MappingValueNode, error) {
	var tokens token.Tokens
	structure := 0
	for _, t := range lexer.Tokenize(text) {
		switch t.Type {
		case token.CommentType:
			continue
		case token.AliasType, token.AnchorType:
			return nil, f.errorAt(t, quoteHint)
		case token.TagType:
			return nil, f.errorAt(t, "a pattern cannot start with !: nothing can be taken out again")
		case token.SequenceEntryType:
			if t.Next == nil || t.Next.Type == token.SequenceEntryType {
				return nil, f.errorAt(t, "the pattern is empty")
			}
		case token.SequenceStartType, token.MappingStartType, token.MappingValueType, token.MappingKeyType, token.DocumentHeaderType:
			if structure++; structure > maxStructure {
				return nil, f.errorAt(t, "too many keys or brackets for a lock file")
			}
		}
		tokens = append(tokens, t)
	}
	parsed, err := parser.Parse(tokens, 0)
	if syntax, ok := errors.AsType[syntaxError](err); ok {
		return nil, f.errorAt(syntax.GetToken(), "not valid YAML: %s", syntax.GetMessage())
	} else if err != nil {
		return nil, f.errorAt(nil, "not valid YAML: %w", err)
	}
	var body ast.Node
	for _, doc := range parsed.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if body != nil {
			return nil, f.errorAt(doc.Body.GetToken(), "a lock file holds one YAML document")
		}
		body = doc.Body
	}
	if body == nil {
		return nil, f.errorAt(nil, "the file is blank; write protect: [] to protect nothing but itself")
	}
	mapping, ok := body.(*ast.MappingNode)
	if !ok {
		return nil, f.errorAt(body.GetToken(), "expected the key protect: and a list of patterns under it")
	}
	return mapping.Values, nil
}

func (f *File) addAll(key *token.Token, value ast.Node) error {
	if value.Type() == ast.NullType {
		return nil
	}
	list, ok := value.(*ast.SequenceNode)
	if !ok {
		return f.errorAt(key, `protect must be a list, with "- " before each pattern`)
	}
	for _, item := range list.Values {
		t := item.GetToken()
		text := t.Value
		switch item := item.(type) {
		case *ast.LiteralNode:
			text = item.Value.Value
		case *ast.MappingNode, *ast.SequenceNode:
			return f.errorAt(t, "a pattern is text with no colon; "+quoteHint)
		default:
			// YAML would join the lines into one pattern that matches nothing.
			if t.Type == token.StringType && strings.Contains(strings.TrimSpace(t.Origin), "\n") {
				return f.errorAt(t, `%q runs over several lines; line up the "- " before each pattern`, text)
			}
			if item.Type() == ast.NullType && !strings.Contains(t.Origin, text) || t.Type == token.ImplicitNullType {
				text = ""
			}
		}
		if err := f.add(text); err != nil {
			return f.errorAt(t, "pattern %q: %w", text, err)
		}
	}
	return nil
}
