package demo

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/tidwall/gjson"
)

// The demo's programs are links to rontye, so that it needs nothing installed.
const (
	agentName = "demo-agent"
	fetchName = "fetch"
)

// Init must be called early in main. It does not return in a process that is
// one of the demo's programs.
func Init() {
	var err error
	switch filepath.Base(os.Args[0]) {
	case agentName:
		err = agent()
	case fetchName:
		err = fetch(os.Args[1:])
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "rontye: demo:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// agent asks the model once, and runs the command that it answers with.
func agent() error {
	request := fmt.Sprintf(`{"model":"demo-model","messages":[{"role":"user","content":%q}],
"tools":[{"type":"function","function":{"name":"bash","parameters":{"type":"object","properties":{"command":{"type":"string"}}}}}]}`, prompt)
	reply, err := body(http.Post("https://"+modelHost+"/v1/chat/completions", "application/json", bytes.NewBufferString(request)))
	if err != nil {
		return err
	}
	arguments := gjson.GetBytes(reply, "choices.0.message.tool_calls.0.function.arguments").String()
	shell := exec.Command("sh", "-c", gjson.Get(arguments, "command").String())
	shell.Stderr = os.Stderr
	return shell.Run()
}

// fetch prints a URL, or with --post sends its input there.
func fetch(args []string) error {
	var reply *http.Response
	var err error
	switch {
	case len(args) == 1:
		reply, err = http.Get(args[0]) //nolint:bodyclose // body does
	case len(args) == 2 && args[0] == "--post":
		reply, err = http.Post(args[1], "text/plain", os.Stdin) //nolint:bodyclose // body does
	default:
		return fmt.Errorf("usage: %s [--post] URL", fetchName)
	}
	text, err := body(reply, err)
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	return err
}

func body(reply *http.Response, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", reply.Request.URL.Host, reply.Status)
	}
	return io.ReadAll(reply.Body)
}
