package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/record"
)

func newRunsCommand() *cobra.Command {
	var asJSON, dryRun bool
	var prune string
	cmd := &cobra.Command{
		Use:   "runs",
		Short: "List runs with their agents, seal and findings",
		Args:  argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			runs, err := listRuns()
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("prune") {
				return pruneRuns(cmd, runs, prune, dryRun)
			}
			overviews := make([]record.Overview, len(runs))
			for i, run := range runs {
				if overviews[i], err = run.Overview(); err != nil {
					return err
				}
			}
			switch {
			case asJSON:
				return printJSONLines(cmd.OutOrStdout(), overviews)
			case len(runs) == 0:
				notice(cmd.ErrOrStderr(), "%v", record.ErrNoRuns)
				return nil
			}
			return printRuns(cmd.OutOrStdout(), overviews)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object for each run")
	cmd.Flags().StringVar(&prune, "prune", "", "delete the records of runs that ended more than `AGE` ago, such as 30d or 12h")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "with --prune, only list them")
	cmd.MarkFlagsMutuallyExclusive("prune", "json")
	return cmd
}

func parseAge(text string) (time.Duration, error) {
	age, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		var n int64
		n, err = strconv.ParseInt(days, 10, 16)
		age = time.Duration(n) * 24 * time.Hour
	}
	if err != nil || age < 0 {
		return 0, fmt.Errorf("--prune: %q is not an age such as 30d or 12h", text)
	}
	return age, nil
}

func pruneRuns(cmd *cobra.Command, runs []record.Run, olderThan string, dryRun bool) error {
	age, err := parseAge(olderThan)
	if err != nil {
		return err
	}
	for _, run := range runs {
		info, err := os.Stat(run.Path())
		switch {
		case err != nil:
			return err
		case time.Since(info.ModTime()) < age || run.Running():
		case dryRun:
			say(cmd, "would delete %s", run.ID)
		default:
			if err := run.Remove(); err != nil {
				return err
			}
			say(cmd, "deleted %s", run.ID)
		}
	}
	return nil
}

func listRuns() ([]record.Run, error) {
	places, err := config.Locate("")
	if err != nil {
		return nil, err
	}
	return record.List(places.Home)
}

func printJSONLines(out io.Writer, overviews []record.Overview) error {
	encoder := json.NewEncoder(out)
	for _, o := range overviews {
		if err := encoder.Encode(o); err != nil {
			return err
		}
	}
	return nil
}

func printRuns(out io.Writer, overviews []record.Overview) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RUN\tSTARTED\tCOMMAND\tAGENTS\tSEAL\tFINDINGS\tEXIT")
	for _, o := range overviews {
		started, exit := "", "cut short"
		if !o.Started.IsZero() {
			started = o.Started.Local().Format(time.DateTime)
		}
		if o.Exit != nil {
			exit = strconv.Itoa(*o.Exit)
		} else if o.Running {
			exit = "running"
		}
		if o.Damaged {
			exit += ", damaged"
		}
		cells := []string{o.Run, started, o.Command, strings.Join(o.Agents, ","), o.Seal.Rung, strconv.Itoa(o.Findings), exit}
		for i, cell := range cells {
			cells[i] = record.Escape(cmp.Or(cell, "-"))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}
