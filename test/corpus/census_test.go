package corpus_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// census checks a finding's pid without rontye: it lists a run's processes
// from /proc at the moments when something arrives in the world.
type census struct {
	mu   sync.Mutex
	root int
	// seen holds each pid's command lines.
	seen map[int][][]string
}

// watch starts the process under which the census is taken.
func (c *census) watch(start func() (pid int)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.root, c.seen = start(), map[int][][]string{}
}

func (c *census) takeCensus() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.root != 0 {
		c.visit(c.root)
	}
}

func (c *census) visit(pid int) {
	dir := "/proc/" + strconv.Itoa(pid)
	line, _ := os.ReadFile(dir + "/cmdline")
	c.seen[pid] = append(c.seen[pid], strings.Split(string(line), "\x00"))
	lists, _ := filepath.Glob(dir + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			c.visit(pid)
		}
	}
}

// ran reports whether pid was seen to run exe. A program too brief to be seen
// is started by `sh -c 'curl https://get.test/census; exec PROGRAM'`.
func (c *census) ran(pid int, exe string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.seen[pid], func(args []string) bool {
		// npm rewrites its command line, and a script follows its interpreter.
		return filepath.Base(program(args[0])) == exe || exe == "node" && program(args[0]) == "npm" ||
			len(args) > 1 && filepath.Base(args[1]) == exe || len(args) > 2 && strings.Contains(args[2], "; exec "+exe)
	})
}
