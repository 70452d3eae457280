package run

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/term"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/control"
	"github.com/rontye/rontye/internal/guard"
)

// steer opens the run to a person outside it. Call stop before the gateway
// closes, which waits for connections that are held.
func (o Options) steer(id string, cfg *config.Config, g *guard.Guard, sink flow.Sink, scrub func(string) string) (stop func()) {
	desk := &control.Desk{Home: cfg.Home, Policy: g.Policy(), Sink: sink, Scrub: scrub, Patience: o.Ask}
	steering := guard.Steering{
		Waived:  desk.Waived,
		Console: func(addr netip.AddrPort) bool { return control.IsConsole(cfg.Home, addr) },
	}
	if o.Ask > 0 {
		steering.Ask = desk.Ask
		o.Notice(fmt.Sprintf("what would be denied waits %g s for an answer from rontye allow --watch or the console", o.Ask.Seconds()))
		if !cfg.Enforce && !cfg.EnforceSaid {
			o.Notice("hint: this run only observes; add --enforce to be asked about each new host")
		}
		// A command that has the terminal may be drawing on it.
		if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) {
			desk.Held = func(q control.Question) {
				o.Notice("holding " + q.Sentence() + "; answer with rontye allow " + q.Pattern)
			}
		}
	}
	g.Steer(steering, cfg)
	channel, err := desk.Serve(id)
	if err != nil {
		o.Notice("this run cannot be steered: " + err.Error())
		return desk.Close
	}
	return func() {
		desk.Close()
		channel.Close()
	}
}
