package run

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/policy"
	"github.com/rontye/rontye/landlock"
)

const maxPages = 20

// opener is the run's browser. It does nothing: rontye sees it start.
func (r *run) opener() string { return r.tree.Plan.Private + "/bin/xdg-open" }

// addOpener makes the run's programs ask opener for a page.
func (r *run) addOpener(in *inside) {
	opener := r.opener()
	in.views = append(in.views, landlock.View{Path: opener, Content: []byte("#!/bin/sh\n"), Mode: 0o755})
	in.env = in.env.with("BROWSER=" + opener)
	if path := in.env.get("PATH"); path != "" {
		in.env = in.env.with("PATH=" + path + ":" + filepath.Dir(opener))
	}
	// The real xdg-open would turn to a desktop, and agents to tmux, whose sockets
	// are shut.
	if len(r.cfg.AllowSockets) == 0 {
		in.env = in.env.without("DISPLAY", "WAYLAND_DISPLAY", "XDG_CURRENT_DESKTOP", "DESKTOP_SESSION", "GNOME_DESKTOP_SESSION_ID", "KDE_FULL_SESSION", "TMUX", "TMUX_PANE")
	}
}

// browse opens a page in the user's browser, so that a login can complete.
func (r *run) browse(p *flow.Process) {
	if len(p.Args) != 2 || p.Exe != r.opener() {
		return
	}
	page, err := url.Parse(p.Args[1])
	if err != nil || page.Scheme != "https" || page.User != nil || !r.mayBrowse(p, page) {
		return
	}
	if back, err := url.Parse(page.Query().Get("redirect_uri")); err == nil && slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, back.Hostname()) {
		if port, err := strconv.ParseUint(back.Port(), 10, 16); err == nil {
			r.publishForLogin(uint16(port))
		}
	}
	go func() {
		if err := r.openOnHost(page.String()); err != nil {
			r.later("no browser could be started for " + page.Host + ": " + err.Error())
		}
	}()
}

// mayBrowse judges and records a page as a request of p's. The browser has the
// user's cookies and is outside the seal, so a tool call never gets it.
func (r *run) mayBrowse(p *flow.Process, page *url.URL) bool {
	t, errTarget := policy.ParseTarget("https://" + page.Host + "/")
	request, err := http.NewRequest(http.MethodGet, page.String(), http.NoBody)
	if errTarget != nil || err != nil {
		return false
	}
	t.Path, request.RequestURI = page.EscapedPath(), page.RequestURI()+"#"+page.EscapedFragment()
	f := &gateway.Flow{Process: p, Proto: flow.TLS, Host: t.Host, Port: t.Port}
	x := &gateway.Exchange{Flow: f, Target: t, Request: request, Decision: r.guard.Flow(f)}
	if addr, err := netip.ParseAddr(t.Host); err == nil && x.Decision.Allow {
		x.Decision = r.guard.Address(p, t.Host, netip.AddrPortFrom(addr, t.Port))
	}
	if r.guard.Who(p).Call != "" {
		x.Decision = flow.Decision{Rule: "no browser for a tool call"}
	} else if r.pages.Add(1) > maxPages {
		x.Decision = flow.Decision{Rule: gateway.RuleLimit}
	}
	r.guard.Report(gateway.Opened{Flow: f, Decision: x.Decision, Carries: gateway.Requests})
	if x.Decision.Allow {
		if x.Decision, x.Stage = r.guard.Request(x); x.Decision.Allow && x.Stage != nil {
			if err := x.Stage.Request(request); err != nil {
				refusal, _ := errors.AsType[*gateway.Refusal](err)
				x.Decision = flow.Decision{Rule: cmp.Or(refusal, &gateway.Refusal{Rule: gateway.RuleMalformed}).Rule}
			}
		}
	}
	if x.Decision.Allow {
		x.Error = "handed to the user's browser"
	}
	r.guard.Report(gateway.Finished{Exchange: x})
	r.guard.Report(gateway.Closed{Flow: f, Requests: 1})
	return x.Decision.Allow
}

func (r *run) openOnHost(page string) error {
	name, _, _ := strings.Cut(environ(r.Env).get("BROWSER"), ":")
	words := strings.Fields(cmp.Or(strings.TrimSpace(name), "xdg-open"))
	path, err := exec.LookPath(words[0])
	if err != nil {
		return err
	}
	if r.plan.Writable(path) || r.plan.Writable(config.ResolveLinks(path)) {
		return errors.New("the run can write to " + path)
	}
	args := slices.DeleteFunc(words[1:], func(word string) bool { return word == "%s" })
	browser := exec.Command(path, append(args, page)...)
	browser.Dir, browser.Env, browser.SysProcAttr = "/", r.Env, &syscall.SysProcAttr{Setsid: true}
	return browser.Run()
}
