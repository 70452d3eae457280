package main

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/control"
	"github.com/rontye/rontye/internal/policy"
	"github.com/rontye/rontye/internal/record"
	"github.com/rontye/rontye/internal/run"
)

const watchEvery = 200 * time.Millisecond

// askFlags are the flags of run that hold connections.
type askFlags struct {
	on      bool
	timeout time.Duration
}

func (a *askFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.on, "ask", false, "hold a connection that would be denied until a person answers")
	cmd.Flags().DurationVar(&a.timeout, "ask-timeout", time.Minute, "with --ask, take silence for no after this `TIME`")
}

// patience is 0 if nobody is to be asked.
func (a *askFlags) patience() time.Duration {
	if !a.on {
		return 0
	}
	return a.timeout
}

type allowFlags struct {
	run                     string
	once, always, no, watch bool
	home                    string
}

func newAllowCommand() *cobra.Command {
	var a allowFlags
	cmd := &cobra.Command{
		Use:   "allow [HOST]",
		Short: "Allow a host in a running run, or answer for a held connection",
		Long: `Allow HOST, which is any pattern of --allow-host, for the rest of a running run.
That also lets through what run --ask holds for it. With no HOST, list what is held.`,
		Example: `  rontye allow docs.example.com
  rontye allow --always '*.example.org'
  rontye allow --watch`,
		Args: argCount(0, 1),
		RunE: a.execute,
	}
	f := cmd.Flags()
	f.StringVar(&a.run, "run", "", "the `RUN` to steer; needed when several are running")
	f.BoolVar(&a.once, "once", false, "let through only the connections that are held now")
	f.BoolVar(&a.always, "always", false, "also add HOST to your config.toml")
	f.BoolVar(&a.no, "no", false, "refuse what is held for HOST, and do not ask again in this run")
	f.BoolVarP(&a.watch, "watch", "w", false, "stay, and ask about each connection that is held")
	cmd.MarkFlagsMutuallyExclusive("once", "always", "no", "watch")
	_ = cmd.RegisterFlagCompletionFunc("run", completeRun) // the flag exists
	return cmd
}

// outsideHome is RONTYE_HOME, for a command that a run must not use.
func outsideHome(cmd *cobra.Command) (string, error) {
	if run.Inside() {
		return "", withHint(fmt.Errorf("%s does not work inside a run", cmd.CommandPath()), "a person can use it from another terminal")
	}
	places, err := config.Locate("")
	return places.Home, err
}

func (a *allowFlags) execute(cmd *cobra.Command, args []string) (err error) {
	if a.home, err = outsideHome(cmd); err != nil {
		return err
	}
	switch {
	case len(args) > 0 && a.watch:
		return usageError(cmd, errors.New("--watch takes no host"))
	case len(args) > 0:
		return a.order(cmd, args[0])
	case a.once || a.always || a.no:
		return usageError(cmd, errors.New("the host is missing"))
	case a.watch:
		return a.converse(cmd)
	}
	held, err := a.held()
	for _, q := range held {
		say(cmd, "%s  %s", q.run, q.Sentence())
	}
	if err == nil && len(held) == 0 {
		notice(cmd.ErrOrStderr(), "no connection is held")
	}
	return err
}

// running lists the running runs that --run leaves.
func (a *allowFlags) running() ([]record.Run, error) {
	runs, err := record.List(a.home)
	return slices.DeleteFunc(runs, func(r record.Run) bool { return !strings.HasPrefix(r.ID, a.run) || !r.Running() }), err
}

func (a *allowFlags) order(cmd *cobra.Command, pattern string) error {
	rule, err := policy.ParseRule(policy.Allow, pattern)
	if err != nil {
		return err
	}
	runs, err := a.running()
	switch {
	case err != nil:
		return err
	case len(runs) > 1:
		var ids []string
		for _, r := range runs {
			ids = append(ids, r.ID)
		}
		return withHint(fmt.Errorf("%d runs are running: %s", len(runs), strings.Join(ids, ", ")), "choose one with --run")
	case len(runs) == 0 && a.run != "":
		return withHint(fmt.Errorf("no running run starts with %q", a.run), "rontye runs lists them")
	case len(runs) == 0 && !a.always:
		return withHint(errors.New("no run is running"), "to allow it in later runs, add --always")
	case len(runs) == 0:
		if err := control.SaveAllow(a.home, rule); err != nil {
			return err
		}
		say(cmd, "%s is allowed in later runs, by %s", rule, control.ConfigPath(a.home))
		return nil
	}
	order := control.Order{Pattern: rule.String(), Answer: record.ThisRun}
	switch {
	case a.once:
		order.Answer = record.Once
	case a.always:
		order.Answer = record.Always
	case a.no:
		order.Answer = record.No
	}
	return a.send(cmd, runs[0].ID, order)
}

func (a *allowFlags) send(cmd *cobra.Command, run string, order control.Order) error {
	if _, err := control.Call(a.home, run, &order); err != nil {
		return err
	}
	_, sentence := record.Describe(record.Answer{Host: order.Pattern, Answer: order.Answer})
	if order.Answer == record.Always {
		sentence += ", by " + control.ConfigPath(a.home)
	}
	say(cmd, "%s  %s", run, sentence)
	return nil
}

type heldQuestion struct {
	control.Question
	run string
}

func (a *allowFlags) held() (held []heldQuestion, err error) {
	runs, err := a.running()
	for _, r := range runs {
		reply, _ := control.Call(a.home, r.ID, nil) // one that ends or is stopped has no questions
		for _, q := range reply.Questions {
			held = append(held, heldQuestion{q, r.ID})
		}
	}
	return held, err
}

// converse asks about one held connection at a time, until its input ends.
func (a *allowFlags) converse(cmd *cobra.Command) error {
	lines := make(chan string)
	go func() {
		defer close(lines)
		for in := bufio.NewScanner(cmd.InOrStdin()); in.Scan(); {
			lines <- in.Text()
		}
	}()
	notice(cmd.ErrOrStderr(), "waiting for held connections; Ctrl-C ends this")
	var current heldQuestion
	for tick := time.Tick(watchEvery); ; {
		select {
		case line, more := <-lines:
			if !more {
				return nil
			} else if current.ID != 0 && a.answer(cmd, current, line) {
				current = heldQuestion{}
			}
		case <-tick:
			held, err := a.held()
			if err != nil {
				return err
			}
			switch {
			case slices.ContainsFunc(held, func(q heldQuestion) bool { return q.ID == current.ID && q.run == current.run }):
			case current.ID != 0 && len(held) == 0:
				say(cmd, "  no longer held")
				current = heldQuestion{}
			case current.ID != 0:
				// What is being typed was meant for this one, and must not answer the next.
				say(cmd, "  no longer held; press Enter for the next")
				if _, more := <-lines; !more {
					return nil
				}
				current = heldQuestion{}
			case len(held) > 0:
				current = held[0]
				say(cmd, "%s  %s", current.run, current.Sentence())
				prompt(cmd, current)
			}
		}
	}
}

func prompt(cmd *cobra.Command, q heldQuestion) {
	fmt.Fprintf(cmd.OutOrStdout(), "  allow %s? [o]nce, this [r]un, [a]lways, [n]o: ", record.Escape(q.Pattern))
}

// answer reports whether the line was one.
func (a *allowFlags) answer(cmd *cobra.Command, q heldQuestion, line string) bool {
	line = strings.ToLower(strings.TrimSpace(line))
	for _, answer := range []record.Reach{record.Once, record.ThisRun, record.Always, record.No} {
		if line != "" && strings.HasPrefix(string(answer), line) {
			if err := a.send(cmd, q.run, control.Order{Question: q.ID, Pattern: q.Pattern, Answer: answer}); err != nil {
				notice(cmd.ErrOrStderr(), "%v", err)
			}
			return true
		}
	}
	prompt(cmd, q)
	return false
}
