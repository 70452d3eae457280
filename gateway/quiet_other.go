//go:build !unix

package gateway

import (
	"errors"
	"net"
	"os"
	"time"
)

// quiet reports whether the peer has neither closed c nor sent anything. If
// not, a byte may have been consumed.
func quiet(c net.Conn) bool {
	_ = c.SetReadDeadline(time.Now().Add(time.Millisecond))
	_, err := c.Read(make([]byte, 1))
	return c.SetReadDeadline(time.Time{}) == nil && errors.Is(err, os.ErrDeadlineExceeded)
}
