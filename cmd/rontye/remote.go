package main

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/export"
	"github.com/rontye/rontye/internal/record"
	"github.com/rontye/rontye/internal/remote"
)

// addRemote gives run its --on flag, and has its record exported.
func (r *runFlags) addRemote(cmd *cobra.Command) {
	dest := cmd.Flags().String("on", "", "run on the machine that ssh knows as `SSH_DEST`")
	here := cmd.Flags().Bool("gateway-here", false, "with --on, keep the gateway on this machine and only point the command at it")
	local := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// The variables may be meant for the command, so a bad one does not stop it.
		logs, err := export.NewLogs(os.Getenv, nil)
		if err != nil {
			notice(cmd.ErrOrStderr(), "the record is not exported: %v", err)
		}
		defer func() {
			if err := logs.Close(); err != nil && !r.quiet {
				notice(cmd.ErrOrStderr(), "%v", err)
			}
		}()
		if r.recording == nil {
			r.recording = logs.Follow
		}
		switch on := cmd.Flags().Changed("on"); {
		case *here && !on:
			return usageError(cmd, errors.New("--gateway-here needs --on"))
		case !on || len(args) == 0 && !r.dryRun:
			return local(cmd, args)
		case *here:
			return r.runHere(cmd, *dest, args)
		}
		return r.runOn(cmd, *dest, args)
	}
}

// runOn sends the settings of this machine's files, and the flags as typed: the
// paths in those are the other machine's.
func (r *runFlags) runOn(cmd *cobra.Command, dest string, args []string) error {
	files := &runFlags{policyFlags: &policyFlags{}, judge: r.judge}
	files.File = r.File
	cfg, err := files.config(cmd)
	if err != nil {
		return err
	}
	policy := remote.NewPolicy(cfg)
	if cfg.Judge != "off" {
		policy.Flag("--judge", cfg.Judge)
	}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if list, ok := f.Value.(pflag.SliceValue); ok {
			policy.Flag("--"+f.Name, list.GetSlice()...)
		} else if off := f.Value.Type() == "bool" && f.Value.String() == "false"; !off && f.Name != "on" && f.Name != "config" {
			policy.Flag("--"+f.Name, f.Value.String())
		}
	})
	code, err := remote.Run(r.remoteOptions(cmd, cfg, dest, args), policy)
	if err != nil {
		return err
	}
	return exitCode(code)
}

// runHere refuses each flag that a command on another machine would not be held to.
func (r *runFlags) runHere(cmd *cobra.Command, dest string, args []string) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if !slices.Contains(strings.Fields("on gateway-here pointed directory config allow-host deny-host judge fail-on-finding quiet"), f.Name) {
			err = usageError(cmd, errors.New("--gateway-here cannot go with --"+f.Name))
		}
	})
	if err != nil {
		return err
	}
	h := remote.Here{Dir: r.Dir, Summary: cmd.ErrOrStderr()}
	r.Dir = ""
	if h.Config, err = r.config(cmd); err != nil {
		return err
	}
	if h.Options = r.remoteOptions(cmd, h.Config, dest, args); r.quiet {
		h.Summary = io.Discard
	}
	code, findings, err := h.Run()
	if err != nil {
		return err
	} else if code == 0 && findings > 0 && r.failOnFinding {
		return exitFinding
	}
	return exitCode(code)
}

func (r *runFlags) remoteOptions(cmd *cobra.Command, cfg *config.Config, dest string, args []string) remote.Options {
	return remote.Options{
		Dest: dest, Args: args, Home: cfg.Home, Recording: r.recording,
		Notice: func(text string) { notice(cmd.ErrOrStderr(), "%s", text) },
	}
}

// newRemoteCommand is the far end of run --on.
func newRemoteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "remote", Hidden: true}
	cmd.AddCommand(&cobra.Command{
		Use: "serve", Args: argCount(0, 0),
		RunE: func(*cobra.Command, []string) error {
			options := remote.Keys()
			newRunCommand().Flags().VisitAll(func(f *pflag.Flag) { options = append(options, "--"+f.Name) })
			return remote.Serve(os.Stdin, os.Stdout, options)
		},
	}, &cobra.Command{
		Use: "attach ID", Args: argCount(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			code, err := remote.Attach(args[0], func(args []string, recording func(record.Run)) int {
				cmd := newRecordedRunCommand(recording)
				cmd.SilenceErrors, cmd.SilenceUsage = true, true
				cmd.SetArgs(args)
				return report(os.Stderr, cmd.Execute())
			})
			if err != nil {
				return err
			}
			return exitCode(code)
		},
	})
	return cmd
}
