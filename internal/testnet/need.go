package testnet

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Missing skips a test for something that the machine lacks. Under CI=true it
// fails the test instead, so that a green run has skipped nothing.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Full skips a slow test unless RONTYE_FULL=1.
func Full(t testing.TB) {
	t.Helper()
	if os.Getenv("RONTYE_FULL") != "1" {
		t.Skip("slow: set RONTYE_FULL=1")
	}
}

// Need calls Missing unless each tool is on the PATH that commands get.
func Need(t testing.TB, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		if !slices.ContainsFunc(searchPath(), func(dir string) bool { return reachable(filepath.Join(dir, tool)) }) {
			Missing(t, "%s is not installed in %s", tool, strings.Join(searchPath(), ":"))
		}
	}
}

// NeedKernel calls Missing on a Linux older than major.minor.
func NeedKernel(t testing.TB, major, minor int) {
	t.Helper()
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	have := make([]int, 2)
	if _, err := fmt.Sscanf(string(release), "%d.%d", &have[0], &have[1]); err != nil || slices.Compare(have, []int{major, minor}) < 0 {
		Missing(t, "needs Linux %d.%d, have %q", major, minor, strings.TrimSpace(string(release)))
	}
}

func searchPath() []string {
	tools := cmp.Or(os.Getenv("RONTYE_TOOLS"), "/opt/rontye-tools")
	return []string{tools + "/bin", "/usr/local/go/bin", "/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"}
}

// privateDirs are empty in each network. /run is one because its sockets lead
// to the machine's resolver and daemons.
func privateDirs() []string { return []string{"/home", "/run", "/tmp", "/var/tmp"} }

// reachable leaves out links into folders that commands cannot see.
func reachable(program string) bool {
	program, err := filepath.EvalSymlinks(program)
	if err != nil {
		return false
	}
	for _, dir := range append(privateDirs(), "/root") {
		if strings.HasPrefix(program, dir+"/") {
			return false
		}
	}
	_, err = exec.LookPath(program)
	return err == nil
}
