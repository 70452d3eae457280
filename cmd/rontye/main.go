// Command rontye is a firewall for AI coding agents and the workers they spawn.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/demo"
	"github.com/rontye/rontye/internal/run"
)

func main() {
	run.Init()
	demo.Init()
	os.Exit(execute(os.Args[1:]))
}

// execute runs one command line and returns its exit code.
func execute(args []string) int {
	root := newRootCommand()
	root.SetArgs(args)
	return report(root.ErrOrStderr(), root.Execute())
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "rontye",
		Short:         "A firewall for AI coding agents and the workers they spawn",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("rontye {{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(
		newRunCommand(),
		newDemoCommand(),
		newLogCommand(),
		newRunsCommand(),
		newAllowCommand(),
		newLearnCommand(),
		newConsoleCommand(),
		newExplainCommand(),
		newTrustCommand(),
		newDoctorCommand(),
		newCoverageCommand(),
		newInitCommand(),
		newCheckCommand(),
		newStatusCommand(),
		newHookCommand(),
		newRemoteCommand(),
		newGatewayCommand(),
		newCACommand(),
		newVersionCommand(),
	)
	groupOnly(root)
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.HasSubCommands() && !cmd.Runnable() {
			groupOnly(cmd)
		}
	}
	return root
}
