package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rontye/rontye/internal/record"
)

// exitCode, returned as an error, ends rontye with that code and no message.
type exitCode int

const (
	// exitNo answers a question with no: a denied host, a locked path.
	exitNo exitCode = 1
	// exitError is any error or refusal of rontye's own.
	exitError exitCode = 2
)

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// hinter is an error that knows what to do next. Any package can supply one.
type hinter interface {
	error
	Hint() string
}

type hintedError struct {
	error
	hint string
}

func (e hintedError) Hint() string  { return e.hint }
func (e hintedError) Unwrap() error { return e.error }

func withHint(err error, hint string) error { return hintedError{err, hint} }

// report prints err, unless it is an exitCode, and returns the code to exit with.
func report(stderr io.Writer, err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	notice(stderr, "%v", err)
	if h, ok := errors.AsType[hinter](err); ok && h.Hint() != "" {
		notice(stderr, "hint: %s", h.Hint())
	}
	return int(exitError)
}

// notice prints one line of rontye's own. Names from files and runs stay text.
func notice(stderr io.Writer, format string, args ...any) {
	fmt.Fprintln(stderr, "rontye:", record.Escape(fmt.Sprintf(format, args...)))
}

// say prints one line of a command's result, escaped as notice does.
func say(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.OutOrStdout(), record.Escape(fmt.Sprintf(format, args...)))
}

func usageError(cmd *cobra.Command, err error) error {
	return withHint(err, "see "+cmd.CommandPath()+" --help")
}

// argCount accepts from least to most arguments.
func argCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return withHint(errors.New("an argument is missing"), "usage: "+cmd.UseLine())
		case len(args) > most:
			return withHint(fmt.Errorf("unexpected argument %q", args[most]), "usage: "+cmd.UseLine())
		}
		return nil
	}
}

// groupOnly makes a command that only holds others refuse an unknown one,
// where cobra would print help and succeed.
func groupOnly(cmd *cobra.Command) {
	cmd.Args, cmd.SuggestionsMinimumDistance = cobra.ArbitraryArgs, 2
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		err := fmt.Errorf("unknown command %q", args[0])
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return withHint(err, "did you mean "+strings.Join(near, " or ")+"?")
		}
		return usageError(cmd, err)
	}
}
