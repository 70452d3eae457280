package run

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/landlock"
)

// accountViews give a user who comes from LDAP, sssd or systemd-homed an entry
// in the files, since the run cannot reach those services.
func accountViews(env environ) (views []landlock.View) {
	field := func(value, fallback string) string {
		if value == "" || strings.ContainsAny(value, ":\n") {
			return fallback
		}
		return value
	}
	uid, gid := os.Getuid(), os.Getgid()
	name := field(cmp.Or(env.get("USER"), env.get("LOGNAME")), "user"+strconv.Itoa(uid))
	add := func(file string, id int, entry string) {
		text, err := os.ReadFile(file)
		if err != nil {
			return
		}
		for line := range strings.Lines(string(text)) {
			if fields := strings.Split(line, ":"); len(fields) > 2 && fields[2] == strconv.Itoa(id) {
				return
			}
		}
		views = append(views, landlock.View{Path: config.ResolveLinks(file), Content: append([]byte(entry), text...)})
	}
	add("/etc/passwd", uid, fmt.Sprintf("%s:x:%d:%d::%s:%s\n", name, uid, gid, field(env.get("HOME"), "/"), field(env.get("SHELL"), "/bin/sh")))
	add("/etc/group", gid, fmt.Sprintf("%s:x:%d:\n", name, gid))
	return views
}

// sshViews are copies, which the user owns, of root's files that ssh's system
// configuration includes. In a user namespace root's files belong to nobody,
// and ssh then refuses to start.
func sshViews() (views []landlock.View) {
	const dir, most = "/etc/ssh", 64
	files := []string{dir + "/ssh_config"}
	for i := 0; i < len(files) && i < most; i++ {
		info, err := os.Stat(files[i])
		if err != nil || !info.Mode().IsRegular() || info.Mode().Perm()&0o026 != 0o004 || info.Sys().(*syscall.Stat_t).Uid != 0 {
			continue
		}
		text, err := os.ReadFile(files[i])
		if err != nil {
			continue
		}
		if i > 0 { // ssh does not check the first
			views = append(views, landlock.View{Path: files[i], Content: text})
		}
		for line := range strings.Lines(string(text)) {
			words := strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(" \t\r\n=\"", c) })
			if len(words) == 0 || !strings.EqualFold(words[0], "Include") {
				continue
			}
			for _, pattern := range words[1:] {
				if !filepath.IsAbs(pattern) {
					pattern = filepath.Join(dir, pattern)
				}
				found, _ := filepath.Glob(pattern)
				for _, path := range found {
					if path = config.ResolveLinks(path); !slices.Contains(files, path) {
						files = append(files, path)
					}
				}
			}
		}
	}
	return views
}
