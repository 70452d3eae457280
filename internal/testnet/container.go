package testnet

import (
	"os"
	"slices"
	"testing"

	"github.com/rontye/rontye/flow"
)

const containFlag = "-testnet.contain"

// Contained reports whether RONTYE_TEST_RUNG=seccomp has every network start as
// if Net.Contain had been called.
func Contained() bool { return os.Getenv("RONTYE_TEST_RUNG") == "seccomp" }

// Contain makes the host side refuse namespaces from now on, as a container does.
func (n *Net) Contain() { n.contained = true }

// Lacks reports whether a run's record here says that it lacks something.
func (n *Net) Lacks(what string) bool {
	n.t.Helper()
	if !n.contained {
		return false
	}
	n.Sealed([]string{"true"}).Setenv("RONTYE_HOME=/tmp/.probe").Run().OK()
	return slices.Contains(Events[flow.Start](n.recordsIn("/tmp/.probe")[0])[0].Seal.Lacks, what)
}

// Unless skips a test of something that the rung admits to lacking.
func (n *Net) Unless(t testing.TB, lacks string) {
	t.Helper()
	if n.Lacks(lacks) {
		t.Skip("this rung lacks " + lacks)
	}
}
