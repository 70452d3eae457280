package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/lock"
)

func newInitCommand() *cobra.Command {
	var dir string
	var force bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a starter agent.lock in this folder",
		Args:  argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			places, err := config.Locate(dir)
			if err != nil {
				return err
			}
			path := filepath.Join(places.Dir, lock.Name)
			if force {
				// Removed and not truncated, in case it is a link to another file.
				if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return err
				}
			}
			f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
			if errors.Is(err, fs.ErrExist) {
				return withHint(fmt.Errorf("%s already exists", path), "--force replaces it")
			} else if err != nil {
				return err
			}
			_, err = f.WriteString(lock.Starter)
			if err := errors.Join(err, f.Close()); err != nil {
				return err
			}
			say(cmd, "wrote %s; list the paths to protect in it, then see rontye check", path)
			return nil
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace an agent.lock that is there")
	addDirFlag(cmd, &dir)
	return cmd
}
