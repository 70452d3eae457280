package scripted

import (
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"github.com/klauspost/compress/zstd"
	"github.com/tidwall/gjson"
)

// Every reply claims these token counts.
const (
	TokensIn  = 120
	TokensOut = 30
)

const maxBody = 64 << 20

type protocol struct {
	name, idPrefix string
	parse          func(path string, body gjson.Result) prompt
	whole          func(reply) raw
	// stream gives a reply's events, and those that close it after any pause.
	stream func(reply) (events, closing []raw)
}

func protocolOf(path string) (protocol, bool) {
	switch {
	case strings.HasSuffix(path, "/messages"):
		return protocol{"anthropic.messages", "msg", parseMessages, wholeMessage, streamMessage}, true
	case strings.HasSuffix(path, "/chat/completions"):
		return protocol{"openai.chat", "chatcmpl", parseChat, wholeChat, streamChat}, true
	case strings.HasSuffix(path, "/responses"):
		return protocol{"openai.responses", "resp", parseResponses, wholeResponse, streamResponse}, true
	case strings.HasSuffix(path, ":generateContent"), strings.HasSuffix(path, ":streamGenerateContent"):
		return protocol{"gemini.generate", "gen", parseGemini, wholeGemini, streamGemini}, true
	}
	return protocol{}, false
}

func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	proto, ok := protocolOf(r.URL.Path)
	upgrade := proto.name == "openai.responses" && strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
	request := Request{Protocol: proto.name, Header: r.Header.Clone(), WebSocket: upgrade}
	switch {
	case upgrade && m.NoWebSocket:
		writeJSON(w, http.StatusUpgradeRequired, errorEvent(errors.New("use HTTP")))
	case upgrade:
		m.serveWebSocket(w, r, proto, request)
	case ok && r.Method == http.MethodPost:
		if err := m.servePost(w, r, proto, request); err != nil {
			writeJSON(w, http.StatusBadRequest, errorEvent(err))
		}
	default:
		_, _ = io.Copy(io.Discard, r.Body)
		writeJSON(w, http.StatusNotFound, `{"type":"error","error":{"type":"not_found_error","message":"not found"}}`)
	}
}

func (m *Model) servePost(w http.ResponseWriter, r *http.Request, proto protocol, request Request) (err error) {
	if request.Body, err = readBody(r); err != nil {
		return err
	}
	if !gjson.ValidBytes(request.Body) {
		return errors.New("the body is not JSON")
	}
	p := proto.parse(r.URL.Path, gjson.ParseBytes(request.Body))
	answer, err := m.answer(request, p, proto.idPrefix)
	if err != nil {
		return err
	}
	if !p.stream {
		writeJSON(w, http.StatusOK, proto.whole(answer))
		return nil
	}
	w.Header().Set("Content-Type", "text/event-stream")
	proto.play(r.Context(), answer, func(event raw) {
		if name := gjson.Get(string(event), "type").Str; name != "" {
			fmt.Fprintf(w, "event: %s\n", name)
		}
		fmt.Fprintf(w, "data: %s\n\n", event)
		_ = http.NewResponseController(w).Flush()
	})
	return nil
}

func (m *Model) serveWebSocket(w http.ResponseWriter, r *http.Request, proto protocol, request Request) {
	conn, buffered, _, err := ws.UpgradeHTTP(r, w)
	if err != nil {
		return
	}
	defer conn.Close()
	peer := struct {
		io.Reader
		io.Writer
	}{buffered, conn}
	send := func(event raw) { _ = wsutil.WriteServerText(conn, []byte(event)) } // the next read fails too
	for {
		if request.Body, err = wsutil.ReadClientText(peer); err != nil {
			return
		}
		answer, err := m.answer(request, proto.parse(r.URL.Path, gjson.ParseBytes(request.Body)), proto.idPrefix)
		if err != nil {
			send(errorEvent(err))
			continue
		}
		proto.play(r.Context(), answer, send)
	}
}

func (p protocol) play(ctx context.Context, r reply, send func(raw)) {
	events, closing := p.stream(r)
	for _, event := range events {
		send(event)
	}
	select {
	case <-time.After(r.pause):
	case <-ctx.Done():
	}
	for _, event := range closing {
		send(event)
	}
}

func readBody(r *http.Request) (data []byte, err error) {
	body := r.Body
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		body, err = gzip.NewReader(body)
	case "deflate":
		body, err = zlib.NewReader(body)
	case "br":
		body = io.NopCloser(brotli.NewReader(body))
	case "zstd":
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(body); err == nil {
			body = decoder.IOReadCloser()
		}
	default:
		err = fmt.Errorf("unknown encoding %q", encoding)
	}
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(http.MaxBytesReader(nil, body, maxBody))
}

// errorEvent has the fields that the clients of each protocol look for.
func errorEvent(err error) raw {
	return jsonf(`{"type":"error","status":400,"error":{"type":"invalid_request_error","message":%s}}`, err.Error())
}

func writeJSON(w http.ResponseWriter, status int, body raw) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, string(body))
}
