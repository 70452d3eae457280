package gateway

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

type funcStage struct {
	request  func(*http.Request) error
	response func(*http.Response) error
}

func (s funcStage) Request(r *http.Request) error {
	if s.request == nil {
		return nil
	}
	return s.request(r)
}

func (s funcStage) Response(r *http.Response) error {
	if s.response == nil {
		return nil
	}
	return s.response(r)
}

func TestStageEditsBothBodies(t *testing.T) {
	eachMix(t, func(t *testing.T, r *rig, client, origin version) {
		r.serveHTTP(origin, func(w http.ResponseWriter, req *http.Request) {
			send(w, req.Header.Get("Key")+" "+string(must(io.ReadAll(req.Body))))
		})
		r.stage = func(*Exchange) Stage {
			return funcStage{func(req *http.Request) error {
				body := append(must(io.ReadAll(req.Body)), " masked"...)
				req.Header.Set("Key", "real")
				req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
				return nil
			}, func(resp *http.Response) error {
				resp.Body, resp.ContentLength = io.NopCloser(io.MultiReader(resp.Body, strings.NewReader(" restored"))), -1
				return nil
			}}
		}
		req := post(client.url("a.test"), strings.NewReader("body"))
		req.Header.Set("Expect", "100-continue")
		equal(t, fetch(r.transport(client), req).body, "real body masked restored")
		equal(t, only[Finished](r).BytesUp, 4)
	})
}

func TestStageRefusesABodyPartWay(t *testing.T) {
	eachMix(t, func(t *testing.T, r *rig, client, origin version) {
		r.serveHTTP(origin, func(_ http.ResponseWriter, req *http.Request) {
			if body, err := io.ReadAll(req.Body); err == nil || bytes.Contains(body, []byte("secret")) {
				t.Errorf("the origin got %q, %v", body, err)
			}
		})
		r.stage = func(*Exchange) Stage {
			return funcStage{request: func(req *http.Request) error {
				refusal := &Refusal{Rule: "secret", Status: 451, Body: []byte("no")}
				req.Body = io.NopCloser(io.MultiReader(iotest.OneByteReader(io.LimitReader(req.Body, 5)),
					iotest.DataErrReader(io.MultiReader(req.Body, iotest.ErrReader(refusal)))))
				return nil
			}}
		}
		got := fetch(r.transport(client), post(client.url("a.test"), strings.NewReader("fine secret")))
		equal(t, got.status, 451)
		equal(t, got.body, "no")
		equal(t, only[Finished](r).Decision.Rule, "secret")
	})
}

func TestBrokenStageFailsClosed(t *testing.T) {
	r := newRig(t)
	r.stage = func(*Exchange) Stage {
		return funcStage{request: func(*http.Request) error { return errors.New("private words") }}
	}
	contains(t, r.talk("a.test:80", "GET / HTTP/1.0\r\n\r\n"), "502 Bad Gateway")
	equal(t, only[Finished](r).Error, string(errStage))
	r.nothingLeft()
}

// holder drops, holds and doubles messages from the client.
type holder struct {
	funcStage
	held []Message
}

func (h *holder) Message(m Message, send func(Message) error) error {
	switch text := string(m.Data); {
	case !m.Up:
	case text == "drop":
		return nil
	case text == "hold":
		h.held = append(h.held, m)
		return nil
	case text == "refuse":
		return &Refusal{Rule: "tool"}
	default:
		for _, held := range h.held {
			_ = send(held)
		}
	}
	return send(m)
}

func readFrame(r io.Reader) ws.Frame {
	h := must(ws.ReadHeader(r))
	return ws.Frame{Header: h, Payload: must(io.ReadAll(io.LimitReader(r, h.Length)))}
}

func TestWebSocket(t *testing.T) {
	for inspected, want := range map[bool][]string{false: {"drop", "hold", "one two"}, true: {"hold", "one two"}} {
		r := newRig(t)
		if inspected {
			r.stage = func(*Exchange) Stage { return new(holder) }
		}
		r.serveTCP(80, func(c net.Conn) {
			equal(t, strings.Contains(readHead(bufio.NewReader(c)), "deflate"), !inspected)
			send(c, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
			for text, err := wsutil.ReadClientText(c); err == nil; text, err = wsutil.ReadClientText(c) {
				_ = wsutil.WriteServerText(c, text)
			}
		})
		c := r.connect("a.test:80")
		in := bufio.NewReader(c)
		send(c, "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n")
		contains(t, readHead(in), "101")
		write := func(op ws.OpCode, fin bool, text string) {
			equal(t, ws.WriteFrame(c, ws.MaskFrame(ws.NewFrame(op, fin, []byte(text)))), nil)
		}
		write(ws.OpText, true, "drop")
		write(ws.OpText, true, "hold")
		write(ws.OpText, false, "one ")
		write(ws.OpPing, true, "ping")
		write(ws.OpContinuation, true, "two")
		var texts []string
		for range len(want) + 1 { // and the pong
			if f := readFrame(in); f.Header.OpCode != ws.OpPong {
				texts = append(texts, string(f.Payload))
			}
		}
		equal(t, strings.Join(texts, ","), strings.Join(want, ","))
		if inspected {
			write(ws.OpText, true, "refuse")
			status, _ := ws.ParseCloseFrameData(readFrame(in).Payload)
			equal(t, status, ws.StatusPolicyViolation)
		}
		c.Close()
		x := only[Finished](r)
		equal(t, x.Status, 101)
		equal(t, x.Decision.Allow, !inspected)
	}
}
