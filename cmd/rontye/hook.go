package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/hook"
	"github.com/rontye/rontye/internal/lock"
)

func newHookCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "hook", Short: "Tell agents which paths agent.lock protects"}
	cmd.AddCommand(newHookInstallCommand(), newHookCheckCommand())
	return cmd
}

func newHookInstallCommand() *cobra.Command {
	var dir string
	var chosen, known []string
	for _, t := range hook.Targets() {
		known = append(known, t.Agent)
	}
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Add the hook to this project's agent settings",
		Args:  argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, agent := range chosen {
				if !slices.Contains(known, agent) {
					return withHint(fmt.Errorf("unknown agent %q", agent), "the agents are "+strings.Join(known, ", "))
				}
			}
			places, err := config.Locate(dir)
			if err != nil {
				return err
			}
			return installHooks(cmd, places.Root, chosen)
		},
	}
	cmd.Flags().StringSliceVar(&chosen, "agent", nil, "only for this `AGENT` (repeatable): "+strings.Join(known, ", "))
	addDirFlag(cmd, &dir)
	return cmd
}

// installHooks goes on past a file that it must refuse.
func installHooks(cmd *cobra.Command, root string, chosen []string) error {
	// The bare name keeps committed settings working on other machines.
	binary := "rontye"
	if _, err := exec.LookPath(binary); err != nil {
		if binary, err = os.Executable(); err != nil {
			return err
		}
	}
	var result error
	for _, t := range hook.Targets() {
		if len(chosen) > 0 && !slices.Contains(chosen, t.Agent) {
			continue
		}
		switch changed, err := t.Install(root, binary); {
		case err != nil:
			result = exitCode(report(cmd.ErrOrStderr(), err))
		case changed:
			say(cmd, "installed  %-12s %s", t.Agent, t.File)
		default:
			say(cmd, "unchanged  %-12s %s", t.Agent, t.File)
		}
	}
	return result
}

func newHookCheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Judge the tool call on standard input; agents run this",
		Long: `Judge the tool call that an agent gives as JSON on standard input. Exit 2, with
the reason, if it would change a protected path. Input that cannot be read gives
exit 1, which agents do not take for a refusal.`,
		Args: argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Without either folder, absolute paths can still be judged.
			dir, _ := os.Getwd()
			home, _ := os.UserHomeDir()
			var locks lock.Set
			checker := hook.Checker{Dir: dir, Home: home, Protected: func(path string) (lock.Match, bool) { return lockOn(&locks, path) }}
			answer, err := checker.Check(cmd.InOrStdin())
			if err != nil {
				report(cmd.ErrOrStderr(), err)
				return exitNo
			}
			fmt.Fprint(cmd.OutOrStdout(), answer.Stdout)
			if answer.Stderr != "" {
				notice(cmd.ErrOrStderr(), "%s", answer.Stderr)
			}
			return exitCode(answer.Code)
		},
	}
}
