package main

import (
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/policy"
)

func newExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain [flags] HOST[:PORT] | [METHOD] URL",
		Short: "Print the decision on a destination, and the rule behind it",
		Long: `Print the decision on a destination, and the rule behind it, with no lookup
and no connection. Exit 0 if it is allowed and 1 if it is denied.`,
		Example: "  rontye explain --enforce git.example.com:22\n  rontye explain POST https://code.example.com/acme/app",
		Args:    argCount(1, 2),
	}
	flags := addPolicyFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := flags.load(cmd)
		if err != nil {
			return err
		}
		text := args[0]
		if len(args) == 2 {
			text += " " + args[1]
		}
		return explainHost(cmd, cfg, text)
	}
	return cmd
}

func explainHost(cmd *cobra.Command, cfg *config.Config, text string) error {
	t, err := policy.ParseTarget(text)
	if err != nil {
		return err
	}
	subject := t.Host
	if t.Port != 0 {
		subject = net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port)))
	}
	if t.Method != "" {
		subject = t.Method + " " + subject + t.Path
	}
	return printDecision(cmd, subject, cfg.Policy().Decide(t))
}

// printDecision returns exitNo for a denial.
func printDecision(cmd *cobra.Command, subject string, d flow.Decision) error {
	if !d.Allow {
		say(cmd, "denied %s (%s)", subject, d.Rule)
		if d.Hint != "" {
			say(cmd, "  allow with %s", d.Hint)
		}
		return exitNo
	}
	say(cmd, "allowed %s (%s)", subject, d.Rule)
	if d.PerRequest {
		say(cmd, "  only HTTP passes, and each request is judged by its method and path")
	}
	if d.Passthrough {
		say(cmd, "  TLS is passed through, not decrypted")
	}
	return nil
}
