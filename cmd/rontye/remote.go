package main

import (
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rontye/rontye/internal/export"
	"github.com/rontye/rontye/internal/record"
	"github.com/rontye/rontye/internal/remote"
)

// addRemote gives run its --on flag, and has its record exported.
func (r *runFlags) addRemote(cmd *cobra.Command) {
	dest := cmd.Flags().String("on", "", "run on the machine that ssh knows as `SSH_DEST`")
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
		if !cmd.Flags().Changed("on") || len(args) == 0 && !r.dryRun {
			return local(cmd, args)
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
	code, err := remote.Run(remote.Options{
		Dest: dest, Args: args, Policy: policy, Home: cfg.Home, Recording: r.recording,
		Notice: func(text string) { notice(cmd.ErrOrStderr(), "%s", text) },
	})
	if err != nil {
		return err
	}
	return exitCode(code)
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
