package main

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/doctor"
)

// examining makes a command that first tries what this machine can enforce.
func examining(use, short string, show func(*cobra.Command, *config.Config, doctor.Report, bool) error) *cobra.Command {
	cmd, flags := &cobra.Command{Use: use, Short: short, Args: argCount(0, 0)}, &policyFlags{}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	addDirFlag(cmd, &flags.Dir)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := flags.load(cmd)
		if err != nil {
			return err
		}
		report, err := doctor.Examine(cfg, os.Environ())
		if err != nil {
			return err
		}
		return show(cmd, cfg, report, *asJSON)
	}
	return cmd
}

func newDoctorCommand() *cobra.Command {
	return examining("doctor [--json]", "Try what this machine can enforce, and say what mends each gap",
		func(cmd *cobra.Command, _ *config.Config, report doctor.Report, asJSON bool) error {
			if !asJSON {
				printReport(cmd, report)
			} else if err := json.NewEncoder(cmd.OutOrStdout()).Encode(report); err != nil {
				return err
			}
			if !report.Seal.Held {
				return exitNo
			}
			return nil
		})
}

func printReport(cmd *cobra.Command, report doctor.Report) {
	if report.Kernel != "" {
		say(cmd, "kernel    %s", report.Kernel)
	}
	for _, c := range report.Checks {
		state := "ok"
		if !c.OK {
			state = "FAILS"
		}
		say(cmd, "%-9s %-5s %s", c.Name, state, c.Detail)
		if c.Mend != "" {
			say(cmd, "          mend  %s", c.Mend)
		}
		for _, command := range c.Commands {
			say(cmd, "                  %s", command)
		}
		if c.Name == report.Seal.Rung {
			for _, lack := range c.Lacks {
				say(cmd, "          lacks %s: %s", lack.Name, lack.Meaning)
			}
		}
	}
	switch {
	case report.Inside:
		say(cmd, "This is inside rontye run, where no seal can be tried and a new run joins the outer one.")
	case report.Seal.Held:
		say(cmd, "Runs are sealed, on the %s rung.", report.Seal.Rung)
	case report.Seal.Rung != "":
		say(cmd, "No seal holds. A run that only observes goes on pointed, and any other is refused.")
	default:
		say(cmd, "No seal holds and neither do the file rules, so every run is refused.")
	}
}
