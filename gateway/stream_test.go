package gateway

import (
	"bufio"
	"bytes"
	"context"
	stdtls "crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"golang.org/x/net/http2"
	"pgregory.net/rapid"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/tls"
)

func TestTenSilentMinutes(t *testing.T) {
	for _, v := range []version{plain, h2c} {
		synctest.Test(t, func(t *testing.T) {
			r := &rig{TB: t, ca: must(tls.NewCA())}
			origin := &http.Server{Protocols: v.protocols(), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				for _, event := range []string{"one", "two"} {
					time.Sleep(10 * time.Minute)
					send(w, event)
					w.(http.Flusher).Flush()
				}
			})}
			defer origin.Close()
			r.g = New(Config{Guard: r, CA: r.ca, Resolver: r, Dial: func(context.Context, string, netip.AddrPort) (net.Conn, error) {
				near, far := net.Pipe()
				go origin.Serve(&single{conn: far}) //nolint:errcheck // ends after one connection
				return near, nil
			}})
			defer r.g.Close()
			client := &http.Transport{Protocols: v.protocols(), DialContext: func(_ context.Context, _, authority string) (net.Conn, error) {
				near, far := net.Pipe()
				go r.g.newSession(nil, r.addr(authority)).run(r.g.newStream(far))
				return near, nil
			}}
			got := fetch(client, get("http://a.test/"))
			equal(t, fmt.Sprint(got.body, got.err), "onetwo<nil>")
		})
	}
}

// turnAway reads the start of an h2 request's body, and then calls refuse.
func turnAway(c net.Conn, refuse func(*http2.Framer) error) {
	r := bufio.NewReader(c)
	_, _ = r.Discard(len(http2.ClientPreface))
	framer := http2.NewFramer(c, r)
	_ = framer.WriteSettings()
	for f, err := framer.ReadFrame(); err == nil; f, err = framer.ReadFrame() {
		if f.Header().Type == http2.FrameData && refuse != nil {
			_, refuse = refuse(framer), nil
		}
	}
}

func TestPostThatTheOriginTurnsAway(t *testing.T) {
	body := strings.Repeat("0123456789", 50_000)
	for name, c := range map[string]struct {
		refuse func(*http2.Framer) error
		resent bool
	}{
		"GOAWAY":         {func(f *http2.Framer) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) }, true},
		"REFUSED_STREAM": {func(f *http2.Framer) error { return f.WriteRSTStream(1, http2.ErrCodeRefusedStream) }, true},
		"perhaps served": {func(f *http2.Framer) error { return f.WriteRSTStream(1, http2.ErrCodeInternal) }, false},
	} {
		for _, sent := range []io.Reader{strings.NewReader(body), struct{ io.Reader }{strings.NewReader(body)}} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t)
				var conns atomic.Int32
				r.serveTCP(80, func(conn net.Conn) {
					if conns.Add(1) == 1 {
						turnAway(conn, c.refuse)
						return
					}
					origin := &http.Server{Protocols: onlyH2(), Handler: http.HandlerFunc(echoBody)}
					_ = origin.Serve(&single{conn: conn})
					<-t.Context().Done()
				})
				got := fetch(r.transport(h2c), post("http://a.test/", sent))
				equal(t, got.body == body, c.resent)
				equal(t, conns.Load() == 2, c.resent)
			})
		}
	}
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	send(w, string(body)+r.Trailer.Get("Sum"))
}

func TestOpenStreamHearsThatTheOriginFailed(t *testing.T) {
	r := newRig(t)
	r.serveTCP(80, func(c net.Conn) {
		turnAway(c, func(f *http2.Framer) error { return f.WriteRSTStream(1, http2.ErrCodeInternal) })
	})
	body, more := io.Pipe()
	defer more.Close()
	go send(more, "first")
	contains(t, fmt.Sprint(fetch(r.transport(h2c), post("http://a.test/", body)).err), "INTERNAL_ERROR")
}

func TestReplayGivesEachTryTheWholeBody(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		body := rapid.SliceOf(rapid.Byte()).Draw(t, "body")
		again := &replay{from: iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(body)))}
		for _, n := range rapid.SliceOf(rapid.Int64Range(0, 50)).Draw(t, "abandoned tries") {
			_, _ = io.CopyN(io.Discard, &try{replay: again}, n)
		}
		if got, err := io.ReadAll(&try{replay: again}); err != nil || !bytes.Equal(got, body) {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

// socket is a Sender that writes to a real one.
type socket struct {
	net.PacketConn
	to net.Addr
}

func (s socket) Reply(data []byte) error { _, err := s.WriteTo(data, s.to); return err }
func (socket) Refuse() error             { return nil }

// h3Transport is a client whose connections all leave from one socket, for dst.
func (r *rig) h3Transport(dst string) *http3.Transport {
	front, own := must(net.ListenPacket("udp", "127.0.0.1:0")), must(net.ListenPacket("udp", "127.0.0.1:0"))
	go func() {
		buf := make([]byte, 2048)
		for n, from, err := front.ReadFrom(buf); err == nil; n, from, err = front.ReadFrom(buf) {
			r.g.ServePacket(flow.Packet{Proto: flow.UDP, Dst: r.addr(dst), Data: bytes.Clone(buf[:n]), Process: r.process, Sender: socket{front, from}})
		}
	}()
	shared := &quic.Transport{Conn: own}
	t := &http3.Transport{
		TLSClientConfig: &stdtls.Config{RootCAs: roots(r.ca)},
		Dial: func(ctx context.Context, _ string, config *stdtls.Config, settings *quic.Config) (*quic.Conn, error) {
			return shared.Dial(ctx, front.LocalAddr(), config, settings)
		},
	}
	r.Cleanup(func() { t.Close(); shared.Close(); own.Close(); front.Close() })
	return t
}

func TestH3ConnectionsOnOneSocket(t *testing.T) {
	r := newRig(t)
	r.g.cfg.TerminateQUIC = true
	r.serveHTTP(h2, echoBody)
	client := r.h3Transport(worldAddr + ":443")
	req := post("https://a.test/", struct{ io.Reader }{strings.NewReader("body ")})
	req.Trailer = http.Header{"Sum": {"trailer"}}
	equal(t, fetch(client, req).body, "body trailer")
	equal(t, fetch(client, get("https://denied.test/")).status, http.StatusForbidden)
	equal(t, fetch(client, get("https://a.test/")).status, http.StatusOK)
	equal(t, len(reported[Finished](r)), 3) // with both connections still open
	equal(t, len(reported[Closed](r)), 2)
}

func TestH3ClientThatRejectsTheCA(t *testing.T) {
	r := newRig(t)
	r.g.cfg.TerminateQUIC = true
	client := r.h3Transport("a.test:443")
	client.TLSClientConfig.RootCAs = roots(r.worldCA)
	contains(t, fmt.Sprint(fetch(client, get("https://a.test/")).err), "certificate")
	contains(t, only[Opened](r).Hint, "passthrough")
	r.nothingLeft()
}

func TestBlockedQUICIsNamedByItsFirstPackets(t *testing.T) {
	r := newRig(t)
	contains(t, fmt.Sprint(fetch(r.h3Transport(worldAddr+":443"), get("https://a.test/")).err), "version")
	equal(t, only[Opened](r).Flow.Host, "a.test")
	r.nothingLeft()
}
