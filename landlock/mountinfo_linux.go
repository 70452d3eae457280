package landlock

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// mount is a line of a mountinfo file.
type mount struct {
	id          uint64
	dev         string
	root, point string // the folder root of the file system shows at point
}

// Mounts is the mount table of a process.
type Mounts []mount

// HostMounts returns the mounts of this process that show a file system that
// another of them shows too.
func HostMounts() (Mounts, error) {
	all, err := readMounts("/proc/self")
	count := map[string]int{}
	for _, m := range all {
		count[m.dev]++
	}
	return slices.DeleteFunc(all, func(m mount) bool { return count[m.dev] == 1 }), err
}

func readMounts(procDir string) (Mounts, error) {
	text, err := os.ReadFile(procDir + "/mountinfo")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var mounts Mounts
	for line := range strings.Lines(string(text)) {
		if f := strings.SplitN(line, " ", 6); len(f) == 6 {
			id, _ := strconv.ParseUint(f[0], 10, 64)
			mounts = append(mounts, mount{id, f[2], unescape.Replace(f[3]), unescape.Replace(f[4])})
		}
	}
	return mounts, err
}

func (ms Mounts) byID(id uint64) (mount, bool) {
	if i := slices.IndexFunc(ms, func(m mount) bool { return m.id == id }); i >= 0 {
		return ms[i], true
	}
	return mount{}, false
}

// inside returns where path, seen through m, lies in its file system.
func (m mount) inside(path string) string {
	return filepath.Join(m.root, strings.TrimPrefix(path, m.point))
}

// names returns the paths at which a place in a file system may show.
func (ms Mounts) names(dev, inside string) []string {
	var names []string
	for _, m := range ms {
		if m.dev == dev && within(inside, m.root) {
			names = append(names, filepath.Join(m.point, strings.TrimPrefix(inside, m.root)))
		}
	}
	return names
}

// Aliases returns the other paths that second mounts may give path.
func (ms Mounts) Aliases(path string) []string {
	var top mount
	for _, m := range ms {
		if within(path, m.point) && len(m.point) >= len(top.point) {
			top = m
		}
	}
	if top.dev == "" {
		return nil
	}
	return slices.DeleteFunc(ms.names(top.dev, top.inside(path)), func(name string) bool { return name == path })
}
