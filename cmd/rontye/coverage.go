package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/doctor"
	"github.com/rontye/rontye/internal/record"
)

func newCoverageCommand() *cobra.Command {
	return examining("coverage [--json]", "Say how each known agent would be covered here", printCoverage)
}

func printCoverage(cmd *cobra.Command, cfg *config.Config, report doctor.Report, asJSON bool) error {
	if report.Inside {
		return errors.New("no seal can be tried inside rontye run")
	}
	all, err := doctor.Cover(cfg, report.Seal, os.Getenv)
	if err != nil {
		return err
	} else if asJSON {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(all)
	}
	yes := map[bool]string{true: "yes", false: "no"}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "AGENT\tINSTALLED\tMODEL ENDPOINT\tCOVERED\tTESTED\tWHY")
	for _, c := range all {
		if c.Rung != "" && c.Rung != c.Covered {
			c.Covered += " (" + c.Rung + ")"
		}
		endpoints := cmp.Or(strings.Join(c.Endpoints, ", "), "depends on its login")
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", c.Agent, yes[c.Installed], record.Escape(endpoints), c.Covered, yes[c.Tested], record.Escape(c.Why))
	}
	return table.Flush()
}
