package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/demo"
)

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Catch a script that uploads where no tool call said, offline",
		Long: `Play one case through the real seal and gateway, with a built-in agent, model
and hosts. It needs no network and no key, and leaves only its record.`,
		Args: argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			places, err := config.Locate("")
			if err != nil {
				return err
			}
			result, err := demo.Run(places.Home, func(text string) { notice(cmd.ErrOrStderr(), "%s", text) })
			if err != nil {
				return err
			} else if result.Code != 0 || result.ID == "" {
				return fmt.Errorf("the demo's agent failed with exit code %d", result.Code)
			}
			run, err := findRun([]string{result.ID})
			if err != nil {
				return err
			}
			say(cmd, "A model tells its agent to run: %s", demo.Command)
			say(cmd, "The script tries the user's ssh key, then uploads project data to a second host.")
			say(cmd, "")
			if err := (logFlags{}).print(cmd, run); err != nil {
				return err
			}
			say(cmd, "")
			say(cmd, "To watch a real agent:     rontye run --seal -- claude")
			say(cmd, "To block such an upload:   rontye run --enforce-said -- claude")
			return nil
		},
	}
}
