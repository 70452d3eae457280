package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/learn"
)

func newLearnCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "learn [RUN…]",
		Short: "Print the allowlist under which runs would pass",
		Long: `Print, as TOML, the hosts that the runs reached: the newest run by default.
Hosts that have findings or were denied are left out, and listed in a comment.`,
		Example: `  rontye learn > hosts.toml
  rontye run --config hosts.toml -- claude`,
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, word string) ([]string, cobra.ShellCompDirective) {
			return completeRun(cmd, nil, word)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			var list learn.List
			for i := range max(len(args), 1) {
				run, err := findRun(args[i:])
				if err != nil {
					return err
				}
				if err := list.Add(run); err != nil {
					return fmt.Errorf("run %s: %w", run.ID, err)
				}
			}
			_, err := io.WriteString(cmd.OutOrStdout(), list.TOML())
			return err
		},
	}
}
