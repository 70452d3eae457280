package files

import (
	"path/filepath"
	"slices"
	"strings"
)

// tempPrefix starts the name of a file that rontye is about to rename into place.
const tempPrefix = ".rontye-"

// isDotenv reports whether a file name is that of a .env file, or of an editor's
// temporary or backup copy of one: .env~, .env.swp, #.env#, .env___jb_tmp___.
func isDotenv(name string) bool {
	core := strings.TrimLeft(name, ".#_")
	marks := name[:len(name)-len(core)]
	if !strings.HasSuffix(marks, ".") || len(core) < 3 || !strings.EqualFold(core[:3], "env") {
		return false
	}
	rest := strings.ToLower(core[3:])
	if rest != "" && 'a' <= rest[0] && rest[0] <= 'z' {
		return false // .envrc, .environment
	}
	return !slices.ContainsFunc(strings.Split(rest, "."), func(part string) bool {
		part = strings.Trim(part, "-_~#")
		return part == "example" || part == "sample" || part == "template"
	})
}

// isBlindTemp reports whether a name is one that a program picks, at random, for
// the new version of whichever file it is saving.
func isBlindTemp(name string) bool {
	for _, t := range []struct {
		prefix string
		random int
	}{{"sed", 6}, {"XX", 6}, {".goutputstream-", 6}, {".subl", 0}, {".tmp", 6}, {"tmp", 8}} {
		if rest, ok := strings.CutPrefix(name, t.prefix); ok && (t.random == 0 || len(rest) == t.random && !strings.Contains(rest, ".")) {
			return true
		}
	}
	return false
}

// isInstalled reports whether path lies among a project's installed packages.
func isInstalled(path string) bool {
	return strings.Contains(path, "/node_modules/") || strings.Contains(path, "/site-packages/")
}

// insideGit returns path relative to the git folder that holds it. gitDirs are
// those not named .git.
func insideGit(path string, gitDirs ...string) (rest string, found bool) {
	_, rest, found = strings.Cut(path, "/.git/")
	for _, dir := range gitDirs {
		if rel, ok := below(path, dir); ok && dir != "" && !found {
			rest, found = rel, true
		}
	}
	return rest, found
}

// gitPart names what path is to a git folder: "config", "hooks", "commondir",
// or "" for anything that runs nothing.
func gitPart(path string, gitDirs ...string) string {
	rest, found := insideGit(path, gitDirs...)
	if !found {
		return ""
	}
	// Submodules and worktrees have git folders of their own, at any depth.
	if strings.HasPrefix(rest, "modules/") || strings.HasPrefix(rest, "worktrees/") {
		if strings.Contains(rest, "/refs/") {
			return ""
		} else if dir := filepath.Dir(rest); filepath.Base(dir) == "hooks" && filepath.Base(rest) != "config" && strings.Count(dir, "/") > 1 {
			rest = "hooks/" + filepath.Base(rest)
		} else if strings.Count(rest, "/") > 1 {
			rest = filepath.Base(rest)
		}
	}
	switch {
	case rest == "config" || rest == "config.worktree":
		return "config"
	case rest == "commondir":
		return rest
	case rest == "hooks" || strings.HasPrefix(rest, "hooks/") && !strings.HasSuffix(rest, ".sample"):
		return "hooks"
	}
	return ""
}
