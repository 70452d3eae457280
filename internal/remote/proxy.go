package remote

import (
	"bufio"
	"bytes"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/gateway"
)

const (
	proxyUser    = "rontye"
	maxFirstHead = 64 << 10
	challenge    = "HTTP/1.1 407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"rontye\"\r\n" +
		"Content-Length: 0\r\nConnection: close\r\n\r\n"
)

func notABase(*flow.Process, *http.Request) (gateway.Route, error) {
	return gateway.Route{}, errors.New("this address is only a proxy")
}

// serveProxy lets in the clients that know the password. Every user of the other
// machine can reach the forwarded port, and it leads into this machine's network.
func serveProxy(l *net.TCPListener, password string, h flow.Handler) {
	want := []byte("Basic " + base64.StdEncoding.EncodeToString([]byte(proxyUser+":"+password)))
	for {
		c, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors
			continue
		}
		go func() {
			var head bytes.Buffer
			_ = c.SetReadDeadline(time.Now().Add(time.Minute))
			r, err := http.ReadRequest(bufio.NewReader(io.TeeReader(io.LimitReader(c, maxFirstHead), &head)))
			if err != nil || subtle.ConstantTimeCompare([]byte(r.Header.Get("Proxy-Authorization")), want) != 1 {
				_, _ = io.WriteString(c, challenge)
				c.Close()
				return
			}
			_ = c.SetReadDeadline(time.Time{})
			h.ServeStream(flow.Stream{Conn: c, Dst: l.Addr().(*net.TCPAddr).AddrPort(), Ahead: head.Bytes()})
		}()
	}
}
