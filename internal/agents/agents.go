// Package agents is what rontye knows about each coding agent: how to tell it
// from its process, which hosts are its own, where it keeps its state and
// credentials, and which of its files run code. An agent is one entry in
// table.go.
package agents

import (
	"slices"
	"strings"

	"github.com/rontye/rontye/classify/saiddid/argv"
	"github.com/rontye/rontye/flow"
)

// Agent is one entry of the table.
//
// A host is an exact name, or "*.name" for any subdomain; a "*" inside a
// pattern stands for any text within one label.
type Agent struct {
	// Name is the agent's name in the record.
	Name string
	// Programs are the names of its executables and launcher scripts.
	Programs []string
	// Installs are parts of a path that only its own programs have, for
	// executables with names such as cli.js or 2.1.0.
	Installs []string
	// UserAgents are prefixes of its User-Agent. Any process can send them.
	UserAgents []string

	// Vendor are the hosts that its own process may send anything to.
	Vendor []string
	// Updates are the hosts from which it reads updates, catalogues and plugins.
	Updates []string
	// Packages are the npm packages that it looks up or installs for itself.
	// A name that ends in "/" is a whole scope.
	Packages []string

	// State is what it must be able to write.
	State []Path
	// Credentials hold its logins. It reads and writes them itself.
	Credentials []Path
	// Code is its configuration that runs code, in the project and at home.
	Code []Code
	// Generated is what it writes for itself at each start. A change there is
	// no finding, even inside a path of Code.
	Generated []Path
	// Settings are the files that name its MCP servers and model endpoints.
	Settings []Setting
}

// Format is the syntax of a configuration file.
type Format string

// The formats. JSON may have comments and trailing commas.
const (
	JSON Format = "json"
	TOML Format = "toml"
	YAML Format = "yaml"
)

// Code is a file or folder that makes an agent run code.
type Code struct {
	Path Path
	// Format and Keys are set if only some keys of the file run code; otherwise
	// all of the file or folder does. A key is a dotted path from the top, in
	// which "*" stands for any one key or array element.
	Format Format
	Keys   []string
}

// Setting is a file that names endpoints. Its keys are written as those of
// [Code], and "$project" stands for the project's folder as a key.
type Setting struct {
	Path   Path
	Format Format
	MCP    []string // keys that hold a remote MCP server's URL
	Models []string // keys that hold a model's base URL
	Keys   []string // keys that hold an API key
	// KeyVars are keys that hold the name of a variable with an API key.
	KeyVars []string
}

// ByName returns the agent of that name, or nil.
func ByName(name string) *Agent {
	for _, a := range All() {
		if a.Name == name {
			return a
		}
	}
	return nil
}

// Recognize returns the agent whose program p runs, or nil. A name proves
// nothing by itself: any program can be called claude.
func Recognize(p *flow.Process) *Agent {
	prog := argv.Resolve(p.Exe, p.Args)
	name, path := prog.Name(), "/"+prog.Path
	// An install folder also holds tools that the agent runs, such as ripgrep.
	if name == "rg" {
		return nil
	}
	for _, a := range All() {
		if slices.Contains(a.Programs, name) ||
			slices.ContainsFunc(a.Installs, func(part string) bool { return strings.Contains(path, part) }) {
			return a
		}
	}
	return nil
}

// ByUserAgent returns the agent that a User-Agent header claims, or nil.
func ByUserAgent(header string) *Agent {
	for _, a := range All() {
		if slices.ContainsFunc(a.UserAgents, func(p string) bool { return strings.HasPrefix(header, p) }) {
			return a
		}
	}
	return nil
}
