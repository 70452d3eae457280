package control

import (
	"errors"
	"net"
	"syscall"
)

// An abstract socket has no path for a file rule to open, belongs to the host's
// network namespace, and goes with its process.
func address(_, name string) string { return "@rontye/" + name }

func listen(home, name string) (net.Listener, error) { return net.Listen("unix", address(home, name)) }

// absent is false for a full backlog, which a busy run could bring about.
func absent(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }
