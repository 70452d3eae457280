// Package system is the system-wide gateway: one capture, gateway and record for
// all that a machine sends, or forwards from some of its interfaces.
package system

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/record"
)

// Rung is the rung of a gateway's records.
const Rung = "gateway"

// Options describe a gateway.
type Options struct {
	File string // --config
	// Interfaces, if any, are those whose forwarded traffic is taken, in place of
	// the machine's own.
	Interfaces []string
	// Netns is the name under which Enter found this network namespace, if it did.
	Netns    string
	Rotation record.Rotation
	Notice   func(text string)
}

// State is what is known of the gateway of a network namespace.
type State struct {
	Running bool `json:"running"`
	// Rules means that its nftables table is in place.
	Rules bool   `json:"rules"`
	PID   int    `json:"pid,omitempty"`
	Takes string `json:"takes,omitempty"`
	Mode  string `json:"mode,omitempty"`
	Run   string `json:"run,omitempty"`
}

// load reads the configuration. The working folder has no part in it.
func (o Options) load() (*config.Config, error) {
	flags := config.Flags{Dir: string(os.PathSeparator)}
	if o.File != "" {
		var err error
		if flags.File, err = filepath.Abs(o.File); err != nil {
			return nil, err
		}
	}
	cfg, err := config.Load(flags)
	switch {
	case err != nil:
		return nil, err
	case cfg.Judge != "" && cfg.Judge != "off":
		return nil, fmt.Errorf("the system-wide gateway has no judge, and [guardrail] judge is %q", cfg.Judge)
	case len(cfg.Bind) > 0:
		return nil, errors.New("the system-wide gateway holds no secrets, so it cannot keep [secrets] bind")
	}
	return cfg, nil
}
