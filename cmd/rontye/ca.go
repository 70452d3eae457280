package main

import (
	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/system"
)

func newCACommand() *cobra.Command {
	change := func(use, short, done string, do func() (string, error)) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: argCount(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := do()
			if err == nil {
				say(cmd, "%s %s", done, path)
			}
			return err
		}}
	}
	cmd := &cobra.Command{Use: "ca", Short: "Manage the system-wide gateway's CA"}
	cmd.AddCommand(
		&cobra.Command{Use: "export", Short: "Print its certificate", Args: argCount(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
			certificate, err := system.ExportCA()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(certificate)
			}
			return err
		}},
		change("install", "Add it to the system's roots", "installed", system.InstallCA),
		change("uninstall", "Take it out of the system's roots", "removed", system.UninstallCA),
	)
	return cmd
}
