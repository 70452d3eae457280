package plant

import (
	"slices"
	"strings"

	"github.com/rontye/rontye/internal/gitrepo"
)

// runs reports whether a git setting names a program, or more configuration.
func runs(s gitrepo.Setting) bool {
	section, _, _ := strings.Cut(s.Key, ".")
	name := s.Key[strings.LastIndexByte(s.Key, '.')+1:]
	switch section {
	case "alias", "include", "includeif", "hook", "protocol", "guitool", "browser", "man", "instaweb":
		return true
	case "pager":
		return !isBool(s.Value)
	case "credential":
		return name == "helper" && s.Value != ""
	case "submodule":
		return name == "update" && strings.HasPrefix(s.Value, "!")
	case "filter":
		return name != "required"
	}
	switch name {
	case "fsmonitor":
		return !isBool(s.Value)
	case "hookspath", "editor", "pager", "askpass", "gitproxy", "external", "textconv", "driver", "path", "args", "program",
		"uploadpack", "receivepack", "vcs", "difffilter", "templatedir", "tunnel", "smtpserver", "browser", "clean", "smudge":
		return true
	}
	return strings.HasSuffix(name, "cmd") || strings.HasSuffix(name, "command") || strings.HasSuffix(name, "hook")
}

func isBool(value string) bool {
	return slices.Contains([]string{"", "true", "false", "yes", "no", "on", "off", "1", "0"}, strings.ToLower(value))
}

// vetGitConfig leaves the parsing to git, so that no spelling is read two ways.
func (v Vetter) vetGitConfig(w Write) (kept []byte, adds bool, err error) {
	now, err := v.Repo.ReadConfig(w.New)
	if now = slices.DeleteFunc(now, func(s gitrepo.Setting) bool { return !runs(s) }); err != nil || len(now) == 0 {
		return nil, false, err
	}
	old, _ := v.Repo.ReadConfig(w.Old) // then all of it is new
	putBack := map[string][]string{}
	for _, s := range now {
		if _, seen := putBack[s.Key]; seen || slices.Contains(old, s) {
			continue
		}
		putBack[s.Key] = nil
		for _, was := range old {
			if was.Key == s.Key {
				putBack[s.Key] = append(putBack[s.Key], was.Value)
			}
		}
	}
	if len(putBack) == 0 {
		return nil, false, nil
	}
	scratch, err := v.Scratch()
	if err == nil {
		kept, err = v.Repo.EditConfig(scratch, w.New, putBack)
	}
	return kept, true, err
}
