package main

import (
	"bufio"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/record"
)

func newLogCommand() *cobra.Command {
	var asJSON, follow bool
	cmd := &cobra.Command{
		Use:               "log [RUN]",
		Short:             "Print a run's record",
		Long:              "Print a finished or running record: the newest, or the one whose id starts with RUN.",
		Args:              argCount(0, 1),
		ValidArgsFunction: completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := findRun(args)
			if err != nil {
				return err
			}
			return printLog(cmd, run, asJSON, follow)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the record's own lines")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the run ends")
	return cmd
}

func findRun(args []string) (record.Run, error) {
	places, err := config.Locate("")
	if err != nil {
		return record.Run{}, err
	}
	prefix := ""
	if len(args) > 0 {
		prefix = args[0]
	}
	run, err := record.Find(places.Home, prefix)
	switch {
	case errors.Is(err, record.ErrNoRuns):
		return run, withHint(err, "start one with rontye run -- COMMAND")
	case err != nil:
		return run, withHint(err, "rontye runs lists them")
	}
	return run, nil
}

func printLog(cmd *cobra.Command, run record.Run, asJSON, follow bool) error {
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	each := func(l record.Line) error {
		_, err := out.Write(l)
		return err
	}
	if !asJSON {
		overview, err := run.Overview()
		if err != nil {
			return err
		}
		each = record.NewView(out, time.Local, overview).Print
	}
	ended := false
	watch := func(l record.Line) error {
		ended = ended || l.Type() == "exit"
		return each(l)
	}
	var err error
	over := follow || !run.Running()
	if follow {
		err = run.Follow(cmd.Context(), func() { _ = out.Flush() }, watch) // the next write reports a failure
	} else {
		err = run.Read(watch)
	}
	if flushErr := out.Flush(); err == nil {
		err = flushErr
	}
	if err == nil && over && !ended {
		notice(cmd.ErrOrStderr(), "the record has no exit line: the run was cut short")
	}
	return err
}

func completeRun(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	var ids []string
	if runs, err := listRuns(); err == nil && len(args) == 0 {
		for _, run := range runs {
			ids = append(ids, run.ID)
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}
