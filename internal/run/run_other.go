//go:build !linux

package run

import (
	"errors"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/seal"
)

// Init does nothing on this system.
func Init() {}

// Inside reports whether this process belongs to a run.
func Inside() bool { return false }

// Check says why no run can be sealed here.
func Check(Options) (flow.Seal, error) {
	return flow.Seal{}, seal.UnavailableError{Cause: errors.New("rontye seals runs only on Linux")}
}

// Run refuses.
func Run(o Options) (Result, error) {
	_, err := Check(o)
	return Result{}, err
}
