package console

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/rontye/rontye/internal/testnet"
)

const (
	hostile = `<img src=x onerror="document.title='owned'"><script>alert(1)</script>`
	enter   = "\r"
)

// TestPage is one visit, as starting the browser is most of the cost.
func TestPage(t *testing.T) {
	c := newConsole(t)
	docs := c.Origin("docs.example.test").Web(testnet.Text("the-manual\n"))
	b := newBrowser(t, c.Net)
	b.do(chromedp.Navigate(c.url))
	b.sees("#empty", "No runs yet")

	t.Log("a finding arrives")
	c.Rontye("demo").OK()
	b.sees("#findings", "undeclared destination drop.example.com")
	b.sees(".hosts .gap", "drop.example.com")
	b.sees(".hosts .joined", "get.example.org")
	b.sees("#files", "id_ed25519")
	b.until(`document.querySelector('path.gap') && document.querySelector('path.said')`)
	b.sees("#heading", "exit 0")
	b.picture("demo")
	b.press("#verify", enter)
	b.sees("#verified", "intact")

	t.Log("a sealed shell takes keys")
	b.do(chromedp.KeyEvent("n"))
	b.press("[name=enforce]", " ")
	b.press("[name=ask]", " ")
	b.picture("form")
	b.press("dialog .primary", enter)
	b.sees("#screen", "project$")
	b.sees("#heading", "sealed")
	b.press("#keys", "echo sum-$((6*7)); ls ~/.rontye"+enter)
	b.sees("#screen", "sum-42")
	b.sees("#files", "rontye's own folder")

	t.Log("a held connection is approved")
	b.press("#keys", "curl -s https://docs.example.test/guide"+enter)
	b.sees(".question", "GET docs.example.test/guide")
	if docs.Conns() > 0 {
		t.Error("the connection went out while it was held")
	}
	b.picture("held")
	b.press(".question [value=once]", enter)
	b.sees("#screen", "the-manual")
	b.until(`!document.querySelector('.question')`)

	t.Log("the terminal survives a reload, and a finding of a live run shows")
	b.do(chromedp.Reload())
	b.sees("#screen", "sum-42")
	c.WriteFile("hostile.txt", hostile)
	b.press("#keys", "cat hostile.txt; echo x >> ~/.bashrc"+enter)
	b.sees("#screen", hostile[:30])
	b.sees("#findings", ".bashrc")
	b.press("#keys", "exit 7"+enter)
	b.sees("#session-note", "exit code 7")

	t.Log("a conversation")
	c.WriteFile("agent", "#!/bin/sh\necho \"heard: $1\"\n")
	b.press("#new", enter)
	b.press("[value=conversation]", " ")
	b.until(`document.querySelector('[name=command]').value = './agent'`)
	b.press("dialog .primary", enter)
	b.press("#prompt", "say <b>hi</b>"+enter)
	b.sees(".reply", "heard: say <b>hi</b>")
	b.picture("conversation")

	t.Log("a run's names stay text, in a record of 100,000 lines")
	c.WriteFile(testnet.Home+"/.rontye/runs/20200101-000000-0.ndjson", longRecord())
	b.until(`location.hash = 'run=20200101-000000-0'`)
	for _, place := range []string{"h1", "#runs", "#findings", ".tree", ".hosts", "#models", "#files", "#verdicts", "#timeline"} {
		b.sees(place, hostile+`\u202e`)
	}
	b.picture("long")
	b.press("#show [value=all]", enter)
	b.sees("#range", "of 100,006")
	b.press("#oldest", enter)
	b.sees("#timeline", "start")
	b.until(`document.title === 'rontye' && !document.querySelector('main img, main script, .entry img') &&
		document.querySelectorAll('*').length < 3000`)
}

func longRecord() string {
	var b strings.Builder
	name, _ := json.Marshal(hostile + "\u202e")
	line := func(format string, args ...any) {
		fields := strings.ReplaceAll(fmt.Sprintf(format, args...), "NAME", string(name))
		b.WriteString(`{"t":"2020-01-01T00:00:00.000Z","type":` + fields + "}\n")
	}
	line(`"start","v":1,"command":NAME,"mode":"observe","seal":{"held":true,"rung":"netns"}`)
	line(`"model","host":NAME,"model":NAME,"agent":"claude-code","tokens_in":90000,"tokens_out":4000`)
	line(`"tool_call","agent":"claude-code","call":"c","name":NAME,"hosts":[NAME,"a.example.test"]`)
	line(`"finding","id":"1","kind":"undeclared","host":NAME,"agent":"opencode","chain":["claude-code","opencode",NAME]`)
	line(`"denied","op":"read","path":NAME,"rule":NAME`)
	line(`"verdict","decision":"block","why":NAME`)
	for i := range 100_000 {
		line(`"request","method":"GET","host":"h%d.example.test","path":"/","status":200,"agent":"claude-code","call":"c","exe":"curl"`, i%4)
	}
	return b.String()
}
