package main

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/system"
)

func newGatewayCommand() *cobra.Command {
	var o system.Options
	var mebibytes int64
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Put a whole machine behind the gateway",
		Example: `  sudo rontye gateway --config /etc/rontye.toml
  sudo rontye gateway --interface docker0`,
		Args: argCount(0, 0),
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("netns") {
				return nil
			}
			return system.Enter(o.Netns)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if mebibytes < 1 || mebibytes > 1<<20 || o.Rotation.Age < time.Second || o.Rotation.Keep < 0 {
				return errors.New("--rotate-size takes 1 to 1048576 MiB, --rotate-age at least 1s, and --keep at least 0")
			}
			o.Rotation.Size = mebibytes << 20
			o.Notice = func(text string) { notice(cmd.ErrOrStderr(), "%s", text) }
			return system.Run(o)
		},
	}
	f := cmd.Flags()
	f.StringVar(&o.File, "config", "", "add the settings in `FILE`; SIGHUP reads them again")
	f.StringArrayVar(&o.Interfaces, "interface", nil, "take what is forwarded from `IF`, not this host's own traffic (repeatable)")
	f.Int64Var(&mebibytes, "rotate-size", 64, "begin a new record at this many `MiB`")
	f.DurationVar(&o.Rotation.Age, "rotate-age", 24*time.Hour, "begin a new record after this `TIME`")
	f.IntVar(&o.Rotation.Keep, "keep", 0, "delete all but this `NUMBER` of the gateway's ended records (default: keep all)")
	cmd.PersistentFlags().StringVar(&o.Netns, "netns", "", "work in the network namespace with this `NAME` or path")

	status := &cobra.Command{
		Use: "status", Short: "Say whether the gateway runs; exit 1 if not", Args: argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return gatewayStatus(cmd, asJSON) },
	}
	status.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.AddCommand(status, &cobra.Command{
		Use: "down", Short: "Stop the gateway, and remove the rules that a crash left", Args: argCount(0, 0),
		RunE: func(*cobra.Command, []string) error { return system.Down() },
	})
	return cmd
}

func gatewayStatus(cmd *cobra.Command, asJSON bool) error {
	s, err := system.Status()
	switch {
	case err != nil:
		return err
	case asJSON:
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(s)
	case s.Running:
		say(cmd, "running for %s, mode %s, process %d, record %s", s.Takes, s.Mode, s.PID, s.Run)
	case s.Rules:
		say(cmd, "not running, but its rules are in place and let nothing out; start it again, or open up with rontye gateway down")
	default:
		say(cmd, "not running")
	}
	if err == nil && !s.Running {
		return exitNo
	}
	return err
}
