package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/record"
	"github.com/rontye/rontye/internal/run"
	"github.com/rontye/rontye/internal/seal"
)

// exitFinding is for --fail-on-finding.
const exitFinding exitCode = 3

type runFlags struct {
	*policyFlags
	ask                                                askFlags
	enforceSaid, dryRun, noHooks, failOnFinding, quiet bool
	seal, pointed                                      bool
	judge                                              string
	publish                                            []string
	recording                                          func(record.Run)
}

func newRunCommand() *cobra.Command { return newRecordedRunCommand(nil) }

func newRecordedRunCommand(recording func(record.Run)) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- CMD [ARG…]",
		Short: "Run a process tree behind the gateway and the file rules",
		Example: `  rontye run --seal -- droid
  rontye run --enforce-said -- claude
  rontye run --enforce --allow-host api.example.com -- ./job.sh`,
	}
	r, f := &runFlags{policyFlags: addPolicyFlags(cmd), recording: recording}, cmd.Flags()
	f.SetInterspersed(false)
	f.BoolVar(&r.seal, "seal", false, "refuse to start unless the seal holds")
	f.BoolVar(&r.pointed, "pointed", false, "do not seal: tell the agent the gateway's address")
	f.BoolVar(&r.enforceSaid, "enforce-said", false, "block whatever would be a finding")
	f.StringArrayVar(&r.publish, "publish", nil, "show `[HOSTPORT:]PORT` of the run on the host's loopback (repeatable)")
	f.StringVar(&r.judge, "judge", "", "`off, record or enforce` the verdicts of OpenGuardrails (record if OGR_API_KEY is set)")
	f.BoolVar(&r.dryRun, "dry-run", false, "print the plan and try the seal, but start nothing")
	f.BoolVar(&r.noHooks, "no-hooks", false, "do not tell agents why a locked file is refused")
	f.BoolVar(&r.failOnFinding, "fail-on-finding", false, "exit 3 if the command succeeds and there was a finding")
	f.BoolVarP(&r.quiet, "quiet", "q", false, "print no notices and no summary")
	r.ask.add(cmd)
	cmd.RunE = r.run
	r.addRemote(cmd)
	return cmd
}

func (r *runFlags) run(cmd *cobra.Command, args []string) error {
	if len(args) == 0 && !r.dryRun {
		return withHint(errors.New("there is no command to run"), "usage: "+cmd.UseLine())
	}
	o := run.Options{
		Args: args, Env: os.Environ(), NoHooks: r.noHooks, Ask: r.ask.patience(), Summary: cmd.ErrOrStderr(),
		Recording: r.recording,
		Config:    func() (*config.Config, error) { return r.config(cmd) },
		Notice:    func(text string) { notice(cmd.ErrOrStderr(), "%s", text) },
	}
	if o.Seal, o.Warn = r.seal, o.Notice; r.pointed {
		if o.Rung = seal.Pointed; r.seal {
			return usageError(cmd, errors.New("--pointed cannot go with --seal"))
		}
	}
	if r.dryRun {
		return dryRun(cmd, o)
	}
	if r.quiet {
		o.Summary, o.Notice = io.Discard, func(string) {}
	}
	result, err := run.Run(o)
	if notStarted, ok := errors.AsType[*seal.StartError](err); ok {
		notice(cmd.ErrOrStderr(), "%v", notStarted)
		return exitCode(notStarted.Code)
	} else if _, ok := errors.AsType[seal.UnavailableError](err); ok {
		return withHint(err, "rontye doctor says what this machine can enforce, and how to mend it")
	} else if err != nil {
		return err
	}
	if result.Code == 0 && result.Findings > 0 && r.failOnFinding {
		return exitFinding
	}
	return exitCode(result.Code)
}

// config adds the flags that only run has.
func (r *runFlags) config(cmd *cobra.Command) (*config.Config, error) {
	cfg, err := r.load(cmd)
	if err != nil {
		return nil, err
	}
	cfg.EnforceSaid = cfg.EnforceSaid || r.enforceSaid
	for _, text := range r.publish {
		p, err := config.ParsePublish(text)
		if err != nil {
			return nil, fmt.Errorf("--publish: %w", err)
		}
		if !slices.Contains(cfg.Publish, p) {
			cfg.Publish = append(cfg.Publish, p)
		}
	}
	byDefault := "off"
	if os.Getenv("OGR_API_KEY") != "" {
		byDefault = "record"
	}
	if cfg.Judge = cmp.Or(r.judge, cfg.Judge, byDefault); !slices.Contains([]string{"off", "record", "enforce"}, cfg.Judge) {
		return nil, fmt.Errorf("--judge: %q is not off, record or enforce", cfg.Judge)
	}
	return cfg, nil
}
