package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/policy"
	"github.com/rontye/rontye/internal/record"
)

type logFlags struct {
	asJSON, follow, all, verify bool
	agents, hosts, types        []string
}

func newLogCommand() *cobra.Command {
	var l logFlags
	cmd := &cobra.Command{
		Use:   "log [RUN]",
		Short: "Print a run's record",
		Long: `Print a finished or running record: the newest, or the one whose id starts with RUN.
Routine traffic is folded by host, and so are denials that repeat.`,
		Args:              argCount(0, 1),
		ValidArgsFunction: completeRun,
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := findRun(args)
			if err != nil {
				return err
			} else if l.verify {
				return verifyLog(cmd, run, l.asJSON)
			}
			return l.print(cmd, run)
		},
	}
	f := cmd.Flags()
	f.BoolVar(&l.asJSON, "json", false, "print the record's own lines")
	f.BoolVarP(&l.follow, "follow", "f", false, "keep printing until the run ends")
	f.BoolVarP(&l.all, "all", "a", false, "fold nothing")
	f.StringSliceVar(&l.agents, "agent", nil, "show only this `AGENT` and what it started (repeatable)")
	f.StringSliceVar(&l.hosts, "host", nil, "show only this `HOST` or *.DOMAIN (repeatable)")
	f.StringSliceVar(&l.types, "type", nil, "show only this `TYPE` of line, such as finding or denied (repeatable)")
	f.BoolVar(&l.verify, "verify", false, "check the record's signatures; exit 1 if it was changed or cut")
	cmd.MarkFlagsMutuallyExclusive("verify", "follow")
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

func verifyLog(cmd *cobra.Command, run record.Run, asJSON bool) error {
	v, err := run.Verify()
	if err != nil {
		return err
	}
	if asJSON {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(v)
	} else {
		say(cmd, "%s %s: %s", run.ID, v.State, v.Detail)
	}
	if err == nil && !v.Sound() {
		return exitNo
	}
	return err
}

func (l logFlags) filter() (record.Filter, error) {
	filter := record.Filter{Agents: l.agents}
	for _, name := range l.types {
		if name = strings.ToLower(strings.TrimSpace(name)); name == "tool" {
			name = "tool_call"
		} else if !slices.Contains(record.Types(), name) {
			return filter, withHint(fmt.Errorf("--type: there is no type %q", name), "the types are "+strings.Join(record.Types(), ", "))
		}
		filter.Types = append(filter.Types, name)
	}
	var hosts []*policy.Rule
	for _, text := range l.hosts {
		rule, err := policy.ParseRule(policy.Member, text)
		if err != nil {
			return filter, fmt.Errorf("--host: %w", err)
		}
		hosts = append(hosts, rule)
	}
	if set := policy.NewHostSet(hosts...); len(hosts) > 0 {
		filter.Host = func(host string) bool { return set.Contains(host, 0) }
	}
	return filter, nil
}

func wantsColour(cmd *cobra.Command) bool {
	f, ok := cmd.OutOrStdout().(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func (l logFlags) print(cmd *cobra.Command, run record.Run) error {
	filter, err := l.filter()
	if err != nil {
		return err
	}
	findings, err := run.Findings()
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	view := record.NewView(out, record.Style{Zone: time.Local, Filter: filter, All: l.all, Colour: wantsColour(cmd)}, findings)
	ended := false
	each := func(line record.Line) (err error) {
		ended = ended || line.Type() == "exit"
		if !l.asJSON {
			err = view.Print(line)
		} else if filter.Empty() || filter.Match(line.Event()) {
			_, err = out.Write(line)
		}
		return err
	}
	over := l.follow || !run.Running()
	if l.follow {
		err = run.Follow(cmd.Context(), func() {
			view.Idle()
			_ = out.Flush() // the next write reports a failure
		}, each)
	} else {
		err = run.Read(each)
	}
	if err = cmp.Or(err, view.End(), out.Flush()); err == nil && over && !ended {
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
