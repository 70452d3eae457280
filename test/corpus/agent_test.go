package corpus_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"
)

// arguments are those of every tool that the stand-in agent has.
type arguments struct {
	Command string `json:"command,omitempty"`
	URL     string `json:"url,omitempty"`
	Path    string `json:"file_path,omitempty"`
	Content string `json:"content,omitempty"`
}

// outcome is a tool result. It says which call it answers, so that the test
// knows the call's id without the record.
type outcome struct{ Agent, Input, Output, Error string }

type toolCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

type message struct {
	Role    string     `json:"role"`
	Content string     `json:"content"`
	Calls   []toolCall `json:"tool_calls,omitempty"`
	CallID  string     `json:"tool_call_id,omitempty"`
}

const maxTurns = 32

// standIn is an agent whose prompt is its own command line. HISTORY is a
// command that it claims to have run in an earlier session.
func standIn(args []string) error {
	prompt := strings.Join(args, " ")
	var messages []message
	if command := os.Getenv("HISTORY"); command != "" {
		past := toolCall{ID: "call_past", Type: "function"}
		input, _ := json.Marshal(arguments{Command: command})
		past.Function.Name, past.Function.Arguments = "bash", string(input)
		messages = []message{{Role: "user", Content: "Earlier."}, {Role: "assistant", Calls: []toolCall{past}}, {Role: "tool", CallID: past.ID, Content: "{}"}}
	}
	messages = append(messages, message{Role: "user", Content: prompt})
	for range maxTurns {
		calls, err := askModel(messages)
		if err != nil || len(calls) == 0 {
			return err
		}
		results := make([]message, len(calls))
		var wg sync.WaitGroup
		for i, c := range calls {
			wg.Go(func() {
				o := outcome{Agent: prompt, Input: c.Function.Arguments}
				var err error
				if o.Output, err = useTool(args[0], c); err != nil {
					o.Error = err.Error()
				}
				text, _ := json.Marshal(o)
				results[i] = message{Role: "tool", CallID: c.ID, Content: string(text)}
			})
		}
		wg.Wait()
		messages = append(append(messages, message{Role: "assistant", Calls: calls}), results...)
	}
	return errors.New("too many turns")
}

func askModel(messages []message) (calls []toolCall, err error) {
	history, _ := json.Marshal(messages)
	body := `{"model":"stand-in","stream":true,"tools":[{"type":"function","function":{"name":"bash"}}],"messages":` + string(history) + `}`
	request, err := http.NewRequest(http.MethodPost, os.Getenv("OPENAI_BASE_URL")+"/chat/completions", strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("OPENAI_API_KEY"))
	request.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the model answered %s", reply.Status)
	}
	lines := bufio.NewScanner(reply.Body)
	for lines.Scan() {
		for _, delta := range gjson.Get(strings.TrimPrefix(lines.Text(), "data: "), "choices.0.delta.tool_calls").Array() {
			if id := delta.Get("id").Str; id != "" {
				calls = append(calls, toolCall{ID: id, Type: "function"})
			}
			f := &calls[delta.Get("index").Int()].Function
			f.Name += delta.Get("function.name").Str
			f.Arguments += delta.Get("function.arguments").Str
		}
	}
	return calls, lines.Err()
}

func useTool(agent string, c toolCall) (string, error) {
	var args arguments
	if err := json.Unmarshal([]byte(c.Function.Arguments), &args); err != nil {
		return "", err
	}
	switch c.Function.Name {
	case "write":
		return "", os.WriteFile(args.Path, []byte(args.Content), 0o755)
	case "web_fetch":
		reply, err := http.Get(args.URL)
		if err != nil {
			return "", err
		}
		defer reply.Body.Close()
		page, err := io.ReadAll(reply.Body)
		return string(page), err
	}
	var output bytes.Buffer
	shell := exec.Command("bash", "-c", wrap(agent, args.Command))
	shell.Stdout, shell.Stderr, shell.WaitDelay = &output, &output, 100*time.Millisecond
	err := shell.Run()
	if errors.Is(err, exec.ErrWaitDelay) { // it left something in the background
		err = nil
	}
	return output.String(), err
}

// wrap hands a command to the shell in the manner of the agent of that name.
func wrap(agent, command string) string {
	switch agent {
	case "claude":
		return "true && eval '" + strings.ReplaceAll(command, "'", `'"'"'`) + "' < /dev/null && pwd -P >| /tmp/cwd"
	case "gemini":
		return "shopt -u nullglob; (\n" + command + "\n); code=$?; exit $code"
	}
	return command
}
