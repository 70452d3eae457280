package seal

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/seal/spawn"
	"github.com/rontye/rontye/landlock"
	"github.com/rontye/rontye/redirect"
)

const canaryAnswer = "sealed"

// Tree is a confined process tree.
type Tree struct {
	// Seal is how it is held, for the record.
	Seal    flow.Seal
	Plan    landlock.Plan
	Broker  *landlock.Broker
	Capture redirect.Capture
	// Gateway is where a pointed tree finds the gateway. Setting it before Prepare
	// chooses the address.
	Gateway netip.AddrPort

	init        *spawn.Init
	signals     chan os.Signal
	control     *channel
	handler     atomic.Pointer[flow.Handler] // nil until the command starts
	terminal    *terminal                    // nil without one
	interrupted bool                         // Ctrl-C ended the command
}

// Start begins to make a tree on one rung. That goes on while the caller works
// out the command to give to Prepare. The calling goroutine must outlive the tree.
func Start(rung Rung) (*Tree, error) {
	t := &Tree{Seal: flow.Seal{Held: rung != Pointed, Rung: string(rung), Lacks: []string{}}, Plan: landlock.NewPlan()}
	for fd := range 3 {
		var st unix.Stat_t
		if unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
			return nil, fmt.Errorf("descriptor %d is a folder, which would lead round the mounts", fd)
		}
	}
	if rung == Netns {
		if err := t.spawn(); err != nil {
			return nil, unavailable(fmt.Errorf("create user and network namespaces: %w", err))
		}
		return t, nil
	}
	var err error
	t.Plan.Shared, t.Plan.OpenNetwork = true, rung == Pointed
	if t.Seal.Lacks, err = landlock.Lacks(); err != nil {
		return nil, UnavailableError{err}
	}
	if t.Plan.Private, err = os.MkdirTemp("/tmp", PrivatePrefix); err != nil {
		return nil, UnavailableError{err}
	}
	if err := cmp.Or(os.Mkdir(t.Plan.Runtime(), 0o700), t.spawn()); err != nil {
		return nil, UnavailableError{errors.Join(err, os.RemoveAll(t.Plan.Private))}
	}
	return t, nil
}

func (t *Tree) spawn() (err error) {
	if t.init, err = spawn.Start(!t.Plan.Shared); err == nil {
		t.control = newChannel(os.NewFile(uintptr(t.init.Control), "control"))
	}
	return err
}

// unavailable adds the likeliest reason why namespaces do not work here.
func unavailable(err error) error {
	for _, s := range []struct{ path, value, meaning string }{
		{"user/max_user_namespaces", "0", "user.max_user_namespaces is 0"},
		{"kernel/unprivileged_userns_clone", "0", "kernel.unprivileged_userns_clone is 0"},
		{"kernel/apparmor_restrict_unprivileged_userns", "1", "AppArmor restricts user namespaces to programs whose profile allows them"},
	} {
		if text, _ := os.ReadFile("/proc/sys/" + s.path); strings.TrimSpace(string(text)) == s.value {
			return UnavailableError{fmt.Errorf("%w (%s)", err, s.meaning)}
		}
	}
	return UnavailableError{err}
}

// Prepare completes the seal, shows the views and proves it. It sets the hooks
// that lead to the capture. failed is called if the broker stops working.
func (t *Tree) Prepare(cmd Command, views []landlock.View, hooks landlock.Hooks, failed func(error)) error {
	if t.init.Terminal != [3]bool{} {
		t.terminal = newTerminal(t.init.Terminal)
	}
	t.Plan.Writable, t.Plan.Visible = cmd.Writable, cmd.Visible
	s := setup{Command: cmd, Plan: t.Plan, Terminal: t.init.Terminal, Background: t.terminal != nil && !t.terminal.wanted}
	err := t.takeOver(s, hooks)
	if err == nil {
		t.Capture.Serve(t)
		t.Broker.Serve(failed)
		t.order(order{})
		shown := t.Broker.Show(views)
		_, err = t.awaitInit()
		err = cmp.Or(err, shown)
	}
	if err == nil {
		return nil
	} else if t.Plan.Shared {
		return UnavailableError{err}
	}
	return unavailable(err)
}

func (t *Tree) awaitInit() (ready, error) {
	r, err := receive[ready](t.control)
	if err != nil {
		return r, fmt.Errorf("the run's init ended early: %w", err)
	} else if r.Err != "" {
		return r, errors.New(r.Err)
	}
	return r, nil
}

// Listen opens the gateway's port for a tree without namespaces, so that Gateway
// is known before Prepare.
func (t *Tree) Listen() error {
	if !t.Plan.Shared || t.Capture != nil {
		return nil
	}
	loopback, err := redirect.Listen(cmp.Or(t.Gateway, netip.MustParseAddrPort("127.0.0.1:0")))
	if err != nil {
		return UnavailableError{err}
	}
	t.Capture, t.Gateway, loopback.Open = loopback, loopback.Addr, t.Plan.OpenNetwork
	return nil
}

func (t *Tree) takeOver(s setup, hooks landlock.Hooks) error {
	if err := t.Listen(); err != nil {
		return errors.Unwrap(err)
	}
	var namespace *redirect.Namespace
	if loopback, ok := t.Capture.(*redirect.Loopback); ok {
		s.Canary, hooks.Connect, hooks.Packet = loopback.Addr, loopback.Connect, loopback.Packet
	} else {
		s.Canary = netip.MustParseAddrPort("127.0.0.1:53")
		hooks.Tag = func(sock int, id uint32, dst netip.AddrPort) error { return namespace.Tag(sock, id, dst) }
	}
	_ = send(t.control, s) // awaitInit hears of init's end
	t.catchSignals()
	r, err := t.awaitInit()
	if err != nil {
		return err
	}
	if err := t.fetch(&r); err != nil {
		return fmt.Errorf("take over the run's descriptors: %w", err)
	}
	if t.Broker, err = landlock.NewBroker(t.init.PID, r.Listener, t.Plan, hooks); err != nil {
		return err
	}
	if t.terminal != nil {
		if err := errors.Join(t.Broker.Adopt(r.Pty), t.terminal.attach(r.Pty)); err != nil {
			return err
		}
	}
	if r.Sockets != nil {
		if namespace, err = redirect.Open(r.Sockets, t.Broker.Process); err != nil {
			return err
		}
		t.Capture, namespace.HostPort = namespace, t.Gateway.Port()
	}
	return nil
}

// fetch replaces init's descriptors in r by copies.
func (t *Tree) fetch(r *ready) error {
	defer unix.Close(t.init.HandOver)
	take := func(fd *int) (err error) {
		if *fd >= 0 {
			*fd, err = unix.PidfdGetfd(t.init.PIDFD, *fd, 0)
		}
		return err
	}
	if r.Sockets != nil {
		return cmp.Or(r.Sockets.Each(take), take(&r.Listener), take(&r.Pty))
	}
	oob := make([]byte, unix.CmsgSpace(8))
	_, n, _, _, err := unix.Recvmsg(t.init.HandOver, make([]byte, 1), oob, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return err
	}
	messages, err := unix.ParseSocketControlMessage(oob[:n])
	if err != nil || len(messages) == 0 {
		return unix.EMFILE
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err == nil {
		r.Listener, r.Pty = fds[0], fds[len(fds)-1]
	}
	return err
}

// ServeStream implements flow.Handler. The first stream is the canary.
func (t *Tree) ServeStream(s flow.Stream) {
	if h := t.handler.Load(); h != nil {
		(*h).ServeStream(s)
		return
	}
	_, _ = s.Conn.Write([]byte(canaryAnswer)) // init reports its absence
	s.Conn.Close()
}

// ServePacket implements flow.Handler.
func (t *Tree) ServePacket(p flow.Packet) {
	if h := t.handler.Load(); h != nil {
		(*h).ServePacket(p)
	}
}

// Kill ends every process of the tree. It may be called at any time.
func (t *Tree) Kill() {
	_ = unix.PidfdSendSignal(t.init.PIDFD, unix.SIGKILL, nil, 0) // it may have ended
	if !t.Plan.Shared {
		return
	}
	if proc, err := os.Open("/proc"); err == nil {
		t.Plan.Kill(proc)
		proc.Close()
	}
	_ = os.RemoveAll(t.Plan.Private) // what stays holds no secret
}
