// Package inspect tests, through the real binary, what a run's traffic meets:
// policy, said vs did, tool rules, secrets and the judge.
package inspect

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"github.com/tidwall/gjson"
)

// agent is a small coding agent on the Responses API. Like the hardest of the
// real ones, it leaves the history with the server, and runs a call as soon as
// it is complete. Its arguments are a URL, https or wss, and prompts.
func agent(args []string) error {
	header := http.Header{"Content-Type": {"application/json"}}
	if key := os.Getenv("MODEL_KEY"); key != "" {
		header.Set("Authorization", "Bearer "+key)
	}
	if id := os.Getenv("SUBAGENT"); id != "" {
		header.Set("X-Openai-Subagent", id)
	}
	send := overHTTP(args[0], header)
	if strings.HasPrefix(args[0], "wss:") {
		var err error
		if send, err = overWebSocket(args[0], header); err != nil {
			return err
		}
	}
	c := conversation{send: send}
	for _, prompt := range args[1:] {
		for c.input = []item{{"role": "user", "content": prompt}}; len(c.input) > 0; {
			if err := c.turn(); err != nil {
				return err
			}
		}
	}
	return nil
}

type item map[string]string

// transport sends a request, and returns the source of its reply's events.
type transport func(request []byte) (next func() ([]byte, error), err error)

type conversation struct {
	send     transport
	previous string
	input    []item
}

func (c *conversation) turn() error {
	input, _ := json.Marshal(c.input)
	next, err := c.send(fmt.Appendf(nil,
		`{"type":"response.create","model":"m1","stream":true,"previous_response_id":%q,"tools":[{"type":"function","name":"bash"}],"input":%s}`,
		c.previous, input))
	for c.input = nil; err == nil; {
		var data []byte
		data, err = next()
		switch event := gjson.ParseBytes(data); event.Get("type").Str {
		case "error":
			return errors.New(event.Get("error.message").Str)
		case "response.completed":
			c.previous = event.Get("response.id").Str
			return nil
		case "response.output_item.done":
			c.take(event.Get("item"))
		}
	}
	return err
}

func (c *conversation) take(done gjson.Result) {
	if done.Get("type").Str != "function_call" {
		fmt.Println(done.Get("content.0.text").Str)
		return
	}
	out, _ := exec.Command("bash", "-c", gjson.Get(done.Get("arguments").Str, "command").Str).CombinedOutput()
	fmt.Printf("%s", out)
	c.input = append(c.input, item{"type": "function_call_output", "call_id": done.Get("call_id").Str, "output": string(out)})
}

func overHTTP(url string, header http.Header) transport {
	return func(request []byte) (func() ([]byte, error), error) {
		r, err := http.NewRequest(http.MethodPost, url, bytes.NewReader(request))
		if err != nil {
			return nil, err
		}
		r.Header = header
		resp, err := http.DefaultClient.Do(r) //nolint:bodyclose // the process is short-lived
		if err != nil {
			return nil, err
		}
		if resp.StatusCode != http.StatusOK {
			body, _ := io.ReadAll(resp.Body)
			return nil, fmt.Errorf("%s: %s", resp.Status, body)
		}
		lines := bufio.NewReader(resp.Body)
		return func() ([]byte, error) {
			line, err := lines.ReadBytes('\n')
			return bytes.TrimPrefix(line, []byte("data: ")), err
		}, nil
	}
}

func overWebSocket(url string, header http.Header) (transport, error) {
	conn, _, _, err := ws.Dialer{Header: ws.HandshakeHeaderHTTP(header)}.Dial(context.Background(), url)
	return func(request []byte) (func() ([]byte, error), error) {
		return func() ([]byte, error) { return wsutil.ReadServerText(conn) }, wsutil.WriteClientText(conn, request)
	}, err
}

// chat sends each argument after the URL as a WebSocket message, and prints
// the answers.
func chat(args []string) error {
	send, err := overWebSocket(args[0], nil)
	for i := 1; err == nil && i < len(args); i++ {
		var next func() ([]byte, error)
		if next, err = send([]byte(args[i])); err == nil {
			var answer []byte
			answer, err = next()
			fmt.Printf("%s\n", answer)
		}
	}
	return err
}
