package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/console"
)

func newConsoleCommand() *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Watch, steer and start runs from a web page",
		Long: `Serve a web page on the loopback, and print its address. The address holds a
token with which anyone on this machine can start programs as you: keep it private.`,
		Args: argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			home, err := outsideHome(cmd)
			if err != nil {
				return err
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			server, err := console.Listen(listen, home, self)
			if err != nil {
				return fmt.Errorf("--listen: %w", err)
			}
			say(cmd, "%s", server.URL())
			notice(cmd.ErrOrStderr(), "open that address in a browser; Ctrl-C ends the console and the runs that it started")
			failed := make(chan error, 1)
			go func() { failed <- server.Serve() }()
			select {
			case err = <-failed:
			case <-ctx.Done():
			}
			return errors.Join(err, server.Close())
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:0", "the loopback `ADDR` to serve at; port 0 picks a free one")
	return cmd
}
