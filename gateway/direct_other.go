//go:build !linux

package gateway

import (
	"io"
	"net"
)

func direct(c net.Conn) io.ReadWriter { return c }
