// Package seal tests, through the real binary, that no flow gets round the
// gateway and that a sealed command behaves as it would outside.
package seal

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rontye/rontye/internal/testnet"
)

func TestMain(m *testing.M) {
	testnet.Main(m, testnet.Helpers{"echo": echo, "doors": doors, "pass-descriptor": passDescriptor})
}

// echo NETWORK ADDRESS TEXT sends TEXT from a bare socket and prints the answer.
func echo(args []string) error {
	conn, err := net.DialTimeout(args[0], args[1], 5*time.Second)
	if err != nil {
		return err
	}
	defer conn.Close()
	reply := make([]byte, 1024)
	_, errWrite := conn.Write([]byte(args[2]))
	errDeadline := conn.SetDeadline(time.Now().Add(10 * time.Second))
	n, err := conn.Read(reply)
	fmt.Printf("%s", reply[:n])
	return errors.Join(errWrite, errDeadline, err)
}

// doors prints what the calls give that would lead round a network namespace.
func doors([]string) error {
	try := func(name string, nr uintptr, args ...uintptr) {
		args = append(args, 0, 0, 0)
		_, _, errno := syscall.Syscall(nr, args[0], args[1], args[2])
		fmt.Println(name, unix.ErrnoName(errno))
	}
	try("vsock", unix.SYS_SOCKET, unix.AF_VSOCK, unix.SOCK_STREAM)
	try("packet", unix.SYS_SOCKET, unix.AF_PACKET, unix.SOCK_RAW)
	try("raw", unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_RAW)
	try("io_uring", unix.SYS_IO_URING_SETUP, 1)
	try("keyring", unix.SYS_KEYCTL, unix.KEYCTL_GET_KEYRING_ID)
	try("TIOCSTI", unix.SYS_IOCTL, 0, unix.TIOCSTI)
	try("TIOCSTI-high", unix.SYS_IOCTL, 0, 1<<32|unix.TIOCSTI)
	try("x32", 0x40000000|unix.SYS_GETPID)
	_, err := os.OpenFile(fmt.Sprintf("/proc/%d/mem", os.Getppid()), os.O_RDWR, 0)
	fmt.Println("init-memory", errors.Is(err, os.ErrPermission))
	sock, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	fmt.Println("mark", unix.SetsockoptInt(sock, unix.SOL_SOCKET, unix.SO_MARK, 1))
	return err
}

// passDescriptor sends a pipe, and more data than a socket holds, to itself.
func passDescriptor([]string) error {
	pair, errPair := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	r, w, errPipe := os.Pipe()
	if err := errors.Join(errPair, errPipe); err != nil {
		return err
	}
	const size = 4 << 20
	sent := make(chan error)
	go func() {
		n, err := unix.SendmsgN(pair[0], make([]byte, size), unix.UnixRights(int(w.Fd())), nil, 0)
		rest := os.NewFile(uintptr(pair[0]), "socket")
		if err == nil {
			_, err = rest.Write(make([]byte, size-n)) // a signal cuts a send short
		}
		rest.Close()
		sent <- err
	}()
	buf, oob := make([]byte, size), make([]byte, 64)
	total, oobSize, _, _, err := unix.Recvmsg(pair[1], buf, oob, 0)
	rest, errRest := io.ReadAll(os.NewFile(uintptr(pair[1]), "socket"))
	if err = errors.Join(err, errRest); err == nil && total+len(rest) != size {
		err = fmt.Errorf("got %d bytes", total+len(rest))
	}
	messages, errParse := unix.ParseSocketControlMessage(oob[:oobSize])
	if err := errors.Join(err, errParse, <-sent); err != nil {
		return err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err == nil {
		_, err = unix.Write(fds[0], []byte("passed"))
	}
	if err != nil {
		return err
	}
	n, err := r.Read(buf)
	fmt.Printf("%s", buf[:n])
	return err
}

func sh(script string) []string { return []string{"sh", "-c", script} }

func contains(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}
