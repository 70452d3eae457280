package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
	"github.com/rontye/rontye/internal/config"
	"github.com/rontye/rontye/internal/export"
	"github.com/rontye/rontye/internal/record"
	"github.com/rontye/rontye/redirect"
)

const sweepEvery = time.Minute

// daemon is a running gateway.
type daemon struct {
	Options
	cfg     *config.Config
	state   *os.File
	capture *redirect.System
	guards  *guards
	flows   *attributor
	records record.Series
	metrics export.Metrics
	servers atomic.Pointer[[]netip.Addr]
	failed  chan error
}

// Run is the gateway of this network namespace until it is told to stop.
func Run(o Options) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGTERM)
	signal.Ignore(unix.SIGPIPE) // a closed stderr must not end it
	path, err := statePath()
	if err != nil {
		return err
	}
	d := &daemon{Options: o, failed: make(chan error, 1)}
	if d.cfg, err = o.load(); err != nil {
		return err
	}
	for _, name := range o.Interfaces {
		if link, err := net.InterfaceByName(name); err != nil || link.Flags&net.FlagLoopback != 0 {
			return fmt.Errorf("--interface: nothing is forwarded from %q", name)
		}
	}
	d.findServers()
	if d.state, err = lockState(path); err != nil {
		return err
	}
	defer d.state.Close()
	defer os.Remove(path)
	gw, err := d.assemble()
	if err != nil {
		return err
	}
	if err = d.start(); err == nil {
		err = d.serve(signals)
	}
	// A failure is like a crash: an enforcing gateway stays closed.
	code := 2
	if err == nil {
		code = 0
	}
	_ = gw.Close() // first, so that clients hear that their flows end
	if err == nil || !closes(d.cfg) {
		err = errors.Join(err, d.capture.Remove())
	}
	err = errors.Join(err, d.capture.Close())
	d.flows.close()
	d.guards.sweep(nil)
	err = cmp.Or(err, d.records.End(code))
	if lost := d.metrics.Logs.Close(); lost != nil {
		d.Notice(lost.Error())
	}
	return err
}

// closes reports whether nothing may leave without the gateway.
func closes(cfg *config.Config) bool { return cfg.Enforce || cfg.EnforceSaid }

// assemble makes all that can fail before the machine's traffic is touched.
func (d *daemon) assemble() (*gateway.Gateway, error) {
	ca, err := loadCA()
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Control: redirect.Exempt}
	d.guards = newGuards(d.cfg, record.Tee{&d.records, &d.metrics}, &d.metrics)
	names := &gateway.RealNames{
		Servers: func() []netip.Addr { return *d.servers.Load() }, Strict: d.guards.strict,
		Dial: func(ctx context.Context, network string, addr netip.AddrPort) (net.Conn, error) {
			return dialer.DialContext(ctx, network, addr.String())
		},
	}
	dialer.Resolver = names.Net()
	gw := gateway.New(gateway.Config{
		Guard: d.guards, CA: ca, Getenv: os.Getenv, TerminateQUIC: d.cfg.TerminateQUIC, Dial: names.Dial, Resolver: names, RealNames: names,
	})
	if d.metrics.Logs, err = export.NewLogs(os.Getenv, dialer.DialContext); err != nil {
		return nil, err
	}
	d.metrics.Gauges = func() (int, int) { return gw.Flows(), d.guards.count() }
	if err := d.serveMetrics(); err != nil {
		return nil, err
	}
	var owners *redirect.Owners
	keep := []uint{unix.CAP_NET_ADMIN}
	if len(d.Interfaces) == 0 {
		keep = append(keep, unix.CAP_SYS_PTRACE, unix.CAP_DAC_READ_SEARCH)
		if owners, err = redirect.NewOwners(); err != nil {
			return nil, err
		}
	}
	if d.capture, err = redirect.OpenSystem(d.Interfaces); err != nil {
		return nil, err
	}
	if err := dropPrivileges(keep...); err != nil {
		return nil, err
	}
	d.records.Home, d.records.Rotation, d.records.Recording, d.records.OnError = d.cfg.Home, d.Rotation, d.recording, d.fail
	d.flows = newAttributor(gw, owners)
	return gw, d.begin()
}

func (d *daemon) serveMetrics() error {
	if d.cfg.Metrics == "" {
		return nil
	}
	l, err := net.Listen("tcp", d.cfg.Metrics)
	if err != nil {
		return fmt.Errorf("[gateway] metrics: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", &d.metrics)
	server := &http.Server{Handler: mux, ReadTimeout: time.Minute, WriteTimeout: time.Minute}
	go func() { _ = server.Serve(l) }() // it ends with the process
	return nil
}

func (d *daemon) start() error {
	d.capture.Serve(d.flows)
	if err := d.capture.Install(closes(d.cfg)); err != nil {
		return err
	}
	d.Notice("gateway up for " + d.takes() + ", mode " + d.cfg.Mode())
	// systemd starts what depends on the gateway only now.
	if socket := os.Getenv("NOTIFY_SOCKET"); socket != "" {
		if c, err := net.Dial("unixgram", socket); err == nil {
			_, _ = c.Write([]byte("READY=1"))
			c.Close()
		}
	}
	return nil
}

func (d *daemon) takes() string {
	what := "this host"
	if d.Netns != "" {
		what = "namespace " + d.Netns
	}
	if len(d.Interfaces) > 0 {
		what = "what " + what + " forwards from " + strings.Join(d.Interfaces, ", ")
	}
	return what
}

func (d *daemon) begin() error {
	return d.records.Begin(flow.Start{
		Mode: d.cfg.Mode(), EnforceSaid: d.cfg.EnforceSaid, Judge: "off", Command: "gateway",
		Seal: flow.Seal{Held: closes(d.cfg), Rung: Rung, Why: d.takes(), Lacks: []string{"file rules", "exact attribution"}},
	})
}

func (d *daemon) recording(run record.Run) {
	d.metrics.Logs.Follow(run)
	if err := writeState(d.state, State{Takes: d.takes(), Mode: d.cfg.Mode(), Run: run.ID}); err != nil {
		d.fail(err)
	}
}

func (d *daemon) fail(err error) {
	select {
	case d.failed <- fmt.Errorf("the gateway stopped, as it can no longer record: %w", err):
	default:
	}
}

func (d *daemon) serve(signals <-chan os.Signal) error {
	tick, sweep := time.NewTicker(time.Second), time.NewTicker(sweepEvery)
	for {
		select {
		case err := <-d.failed:
			return err
		case sig := <-signals:
			if sig != unix.SIGHUP {
				return nil
			}
			result, text := "ok", ""
			if err := d.reload(); err != nil {
				result, text = "failed", "the old policy stays: "+err.Error()
			}
			d.metrics.Count("reloads", "result", result, 1)
			d.Notice(cmp.Or(text, "reloaded, mode "+d.cfg.Mode()))
		case <-tick.C:
			if err := d.records.Rotate(); err != nil {
				d.fail(err)
			}
			d.findServers()
			if err := d.mend(); err != nil {
				return err
			}
		case <-sweep.C:
			d.flows.sweep()
			d.guards.sweep(d.flows.lives)
		}
	}
}

// mend puts back the rules or routes that another program has removed.
func (d *daemon) mend() error {
	if installed, err := redirect.SystemInstalled(); err == nil && !installed {
		d.Notice("the rules were removed, and are put back")
		return d.capture.Install(closes(d.cfg))
	}
	return d.capture.Route()
}

func (d *daemon) reload() error {
	cfg, err := d.load()
	if err != nil {
		return err
	}
	if cfg.Metrics != d.cfg.Metrics || cfg.TerminateQUIC != d.cfg.TerminateQUIC {
		return errors.New("a change of [gateway] metrics or [network] quic takes a restart")
	}
	if closes(cfg) != closes(d.cfg) {
		if err := d.capture.Install(closes(cfg)); err != nil {
			return err
		}
	}
	d.cfg = cfg
	if err := d.begin(); err != nil { // a record has one mode
		d.fail(err)
	}
	d.guards.configure(cfg)
	return nil
}

// findServers reads the name servers to believe. A cache on loopback will not do
// where its own queries are captured: it would wait for the gateway in turn.
func (d *daemon) findServers() {
	paths := []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf"}
	if d.Netns != "" {
		paths = slices.Insert(paths, 0, filepath.Join("/etc/netns", d.Netns, "resolv.conf"))
	}
	var servers []netip.Addr
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil && len(servers) == 0 {
			servers = slices.DeleteFunc(gateway.NameServers(path), func(a netip.Addr) bool { return a.IsLoopback() && len(d.Interfaces) == 0 })
		}
	}
	if len(servers) == 0 && d.servers.Load() == nil && closes(d.cfg) {
		d.Notice("/etc/resolv.conf has no name server but on loopback; until it does, no name can be allowed")
	}
	d.servers.Store(&servers)
}
