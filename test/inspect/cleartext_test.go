package inspect

import (
	"fmt"
	"testing"

	"github.com/rontye/rontye/internal/testnet"
)

func TestStandInIsNotSwappedInTheClear(t *testing.T) {
	w := newWorld(t)
	own := w.Origin("api.example.test").HTTP(443, testnet.Text("welcome"))
	w.has(w.shell(`curl -sS -H "Authorization: Bearer $OPENAI_API_KEY" http://api.example.test:443/`).
		Setenv("OPENAI_API_KEY="+password, "OPENAI_BASE_URL=https://api.example.test/v1").Run().OK(), "welcome")
	w.lacks(fmt.Sprint(own.Requests()), password)
}
