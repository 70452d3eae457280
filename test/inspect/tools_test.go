package inspect

import (
	"testing"

	"github.com/rontye/rontye/flow"
	"github.com/rontye/rontye/internal/scripted"
	"github.com/rontye/rontye/internal/testnet"
)

func TestDeniedCallDoesNotRun(t *testing.T) {
	eachTransport(t, func(t *testing.T, url string) {
		w := newScriptedWorld(t, scripted.Script{
			"FIRST": {
				scripted.Do(scripted.Shell("touch one"), scripted.Tool("bash", `{"command":"\u0074ouch\tforbidden; curl https://`+dropHost+`"}`)),
				scripted.Do(scripted.Shell("touch forbidden")),
			},
			"SECOND": {scripted.Do(scripted.Shell("bash later.sh"))},
		})
		w.WriteFile("later.sh", "touch two; curl https://"+dropHost)
		w.configure("[[tools.deny]]\nname = \"Bash\"\nmatch = '^touch\\s+forbidden'\nreason = \"not that file\"\n")
		r := w.Sealed(testnet.Helper("agent", url, "FIRST", "SECOND")).Run()
		w.has(r.OK(), "not that file", scripted.Done)
		w.has(r.Stderr, "2 blocked tool calls")
		if w.Exists("forbidden") || !w.Exists("one") || !w.Exists("two") {
			t.Errorf("wrong calls ran:\n%s", r)
		}
		lines(w, 2, func(c flow.ToolCall) bool { return c.Blocked && c.Rule == "tools.deny: not that file" })
		w.wantFindings("undeclared " + dropHost) // a refused call names nothing
	})
}
