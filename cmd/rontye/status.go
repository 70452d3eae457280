package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/files"
	"github.com/rontye/rontye/internal/run"
	"github.com/rontye/rontye/internal/seal"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what agent.lock protects here, and how it is enforced",
		Args:  argCount(0, 0),
	}
	flags := &policyFlags{}
	addDirFlag(cmd, &flags.Dir)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		inside := run.Inside()
		cfg, err := flags.load(cmd)
		if err != nil {
			return err
		}
		plan, err := filePlan(cfg)
		if err != nil {
			return err
		}
		say(cmd, "project   %s", cfg.Root)
		locked := false
		for _, line := range plan.Lines() {
			if line.Kind == "locked" {
				locked = true
				sayLine(cmd, line)
			}
		}
		if !locked {
			say(cmd, "locked    nothing: no agent.lock here or above lists a path (rontye init writes one)")
		}
		switch _, err := run.Check(checkOptions(run.Options{Env: os.Environ()}, cfg)); {
		case inside:
			say(cmd, "enforced  now: this process is inside rontye run")
		case err == nil:
			say(cmd, "enforced  for commands started with rontye run, and not for this shell")
		default:
			say(cmd, "enforced  nowhere: %v", err)
		}
		return nil
	}
	return cmd
}

func filePlan(cfg *config.Config) (*files.Plan, error) {
	return files.NewPlan(cfg, run.AgentEnv(cfg, os.Getenv))
}

func sayLine(cmd *cobra.Command, line files.Line) {
	say(cmd, "%-9s %s (%s)", line.Kind, line.Path, line.Rule)
}

func checkOptions(o run.Options, cfg *config.Config) run.Options {
	o.Config = func() (*config.Config, error) { return cfg, nil }
	return o
}

// dryRun prints what a run would enforce, and answers no if it could not.
func dryRun(cmd *cobra.Command, o run.Options) error {
	cfg, err := o.Config()
	if err != nil {
		return err
	}
	plan, err := filePlan(cfg)
	if err != nil {
		return err
	}
	say(cmd, "mode      %s", cfg.Mode())
	if cfg.EnforceSaid {
		say(cmd, "said      enforced")
	}
	for _, rule := range cfg.Rules {
		say(cmd, "%-9s %s", rule.Kind(), rule)
	}
	for _, line := range plan.Lines() {
		sayLine(cmd, line)
	}
	held, err := run.Check(checkOptions(o, cfg))
	if _, ok := errors.AsType[seal.UnavailableError](err); ok {
		notice(cmd.ErrOrStderr(), "%v", err)
		return exitNo
	} else if held.Rung == string(seal.Pointed) {
		say(cmd, "seal      none, so the run would be pointed: %s", held.Why)
	} else if err == nil {
		say(cmd, "seal      holds")
	}
	return err
}
