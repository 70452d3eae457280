package agents

import (
	"path"
	"path/filepath"
	"strconv"
	"strings"
)

// Env is where a run starts. Its folders are absolute.
type Env struct {
	Home, Project, Temp string
	UID                 int
	Getenv              func(string) string
}

// Base is the folder that a [Path] starts from.
type Base int

// The bases.
const (
	Home Base = iota
	Project
	Temp
	Root
)

// Shape says what a [Path] stands for.
type Shape int

// The shapes.
const (
	// Folder is a folder and all below it.
	Folder Shape = iota
	// File is one file.
	File
	// Prefix is every file or folder whose name starts with the path's last
	// segment, as in ~/.claude.json*.
	Prefix
)

// Path is a place that depends on the environment: Rel inside the folder that
// the variable Var names, or inside Base/Default where Var is not set.
type Path struct {
	Base    Base
	Var     string
	Default string
	Rel     string // "{uid}" stands for the user's id
	Shape   Shape
}

// Resolve returns the absolute path in env. It need not exist.
func (p Path) Resolve(env Env) string {
	rel := strings.ReplaceAll(p.Rel, "{uid}", strconv.Itoa(env.UID))
	if dir := env.folder(p.Var); dir != "" {
		return filepath.Join(dir, rel)
	}
	base := [...]string{Home: env.Home, Project: env.Project, Temp: env.Temp, Root: "/"}[p.Base]
	return filepath.Join(base, p.Default, rel)
}

// folder returns the absolute path that a variable names, or "".
func (env Env) folder(variable string) string {
	if variable == "" {
		return ""
	}
	dir := env.Getenv(variable)
	switch {
	case dir == "" || filepath.IsAbs(dir):
		return dir
	case strings.HasPrefix(variable, "XDG_"):
		return "" // the specification has relative values ignored
	case dir == "~" || strings.HasPrefix(dir, "~/"):
		return filepath.Join(env.Home, dir[1:])
	}
	return filepath.Join(env.Project, dir)
}

func (p Path) below(rel string, shape Shape) Path {
	p.Rel, p.Shape = path.Join(p.Rel, rel), shape
	return p
}

func (p Path) dir(rel string) Path    { return p.below(rel, Folder) }
func (p Path) file(rel string) Path   { return p.below(rel, File) }
func (p Path) prefix(rel string) Path { return p.below(rel, Prefix) }

func home() Path    { return Path{Base: Home} }
func project() Path { return Path{Base: Project} }
func temp() Path    { return Path{Base: Temp} }
func etc() Path     { return Path{Base: Root, Default: "etc"} }

// located is a folder in the home folder that a variable can move.
func located(variable, fallback string) Path { return Path{Var: variable, Default: fallback} }

func xdgConfig() Path { return located("XDG_CONFIG_HOME", ".config") }
func xdgCache() Path  { return located("XDG_CACHE_HOME", ".cache") }
func xdgData() Path   { return located("XDG_DATA_HOME", ".local/share") }
func xdgState() Path  { return located("XDG_STATE_HOME", ".local/state") }
