package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/run"
)

// policyFlags are the flags that run and explain share.
type policyFlags struct{ config.Flags }

func addPolicyFlags(cmd *cobra.Command) *policyFlags {
	p, f := &policyFlags{}, cmd.Flags()
	f.BoolVar(&p.Enforce, "enforce", false, "deny every host that is not allowed")
	// Arrays, not slices: a comma can be part of a path.
	f.StringArrayVar(&p.AllowHost, "allow-host", nil, "allow a `HOST` pattern: [METHOD] HOST[:PORT][/PATH] (repeatable)")
	f.StringArrayVar(&p.DenyHost, "deny-host", nil, "deny a `HOST` pattern, in every mode (repeatable)")
	f.StringArrayVar(&p.AllowRead, "allow-read", nil, "let the run read a hidden `PATH` (repeatable)")
	f.StringArrayVar(&p.DenyRead, "deny-read", nil, "hide a `PATH` from the run (repeatable)")
	f.StringArrayVar(&p.AllowWrite, "allow-write", nil, "let the run write under a `PATH` (repeatable)")
	f.StringArrayVar(&p.AllowSocket, "allow-socket", nil, "open the Unix socket at `PATH` (repeatable)")
	f.BoolVar(&p.SSHAgent, "ssh-agent", false, "open the ssh agent, ssh config, known hosts and public keys")
	f.StringVar(&p.File, "config", "", "add the settings in `FILE`")
	addDirFlag(cmd, &p.Dir)
	return p
}

func addDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVarP(dir, "directory", "C", "", "work as if started in `DIR`")
}

// load reads every layer of configuration, and says what it left out.
func (p *policyFlags) load(cmd *cobra.Command) (*config.Config, error) {
	p.Nested = run.Inside()
	cfg, err := config.Load(p.Flags)
	if err != nil {
		return nil, err
	}
	for _, left := range cfg.LeftOut {
		notice(cmd.ErrOrStderr(), "%s is not trusted, so it can only tighten; left out: %s", left.File, strings.Join(left.Keys, ", "))
		notice(cmd.ErrOrStderr(), "hint: read it, then accept it with rontye trust in its folder")
	}
	return cfg, nil
}
