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
		Use:   "explain [flags] HOST[:PORT] | [METHOD] URL | --path PATH",
		Short: "Print the decision on a destination or a file, and the rule behind it",
		Long: `Print the decision on a destination, and the rule behind it, with no lookup
and no connection. Exit 0 if it is allowed and 1 if it is denied. For a path,
that is the decision on reading it as it is.`,
		Example: "  rontye explain --enforce git.example.com:22\n  rontye explain POST https://code.example.com/acme/app",
		Args:    argCount(0, 2),
	}
	flags := addPolicyFlags(cmd)
	path := cmd.Flags().String("path", "", "explain the file rules for `PATH`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		check := argCount(1, 2)
		if *path != "" {
			check = argCount(0, 0)
		}
		if err := check(cmd, args); err != nil {
			return err
		}
		cfg, err := flags.load(cmd)
		if err != nil {
			return err
		}
		if *path != "" {
			return explainPath(cmd, cfg, *path)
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

func explainPath(cmd *cobra.Command, cfg *config.Config, text string) error {
	path, err := cfg.Resolve(cfg.Dir, text)
	if err != nil {
		return err
	}
	plan, err := filePlan(cfg)
	if err != nil {
		return err
	}
	a := plan.Explain(path)
	answer := printDecision(cmd, "reading "+a.Path, a.Read)
	if a.StandIn {
		say(cmd, "  it reads as a copy with stand-ins for its secrets")
	}
	_ = printDecision(cmd, "writing "+a.Path, a.Write) // the exit code is about reading
	if a.Checked {
		say(cmd, "  whatever a write adds that would run later is put back")
	}
	return answer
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
