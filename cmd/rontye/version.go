package main

import (
	"runtime/debug"

	"github.com/spf13/cobra"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print rontye's version",
		Args:  argCount(0, 0),
		Run:   func(cmd *cobra.Command, _ []string) { say(cmd, "rontye %s", version()) },
	}
}

// version is the tag or commit that the Go toolchain stamped into the binary.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
