package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
)

func newTrustCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Accept this project's rontye.toml as it now is",
		Long: `Accept the nearest rontye.toml as it now is. Until then, and again after any
change to it, the file can only tighten a run.`,
		Args: argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			places, err := config.Locate(dir)
			if err != nil {
				return err
			}
			files := places.ProjectFiles()
			if len(files) == 0 {
				return fmt.Errorf("there is no %s in %s or above it", config.ProjectFile, places.Dir)
			}
			nearest := files[len(files)-1]
			keys, err := places.Trust(nearest)
			if err != nil {
				return err
			}
			say(cmd, "trusted %s", nearest)
			if len(keys) > 0 {
				say(cmd, "  now in effect: %s", strings.Join(keys, ", "))
			}
			return nil
		},
	}
	addDirFlag(cmd, &dir)
	return cmd
}
