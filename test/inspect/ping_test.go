package inspect

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

// ping sends its second argument in a WebSocket ping, and waits for any frame.
func ping(args []string) error {
	conn, _, _, err := ws.Dial(context.Background(), args[0])
	if err != nil {
		return err
	}
	if err := wsutil.WriteClientMessage(conn, ws.OpPing, []byte(args[1])); err != nil {
		return err
	}
	f, err := ws.ReadFrame(conn) //nolint:staticcheck // the peer is the test's own
	fmt.Printf("%s\n", f.Payload)
	return err
}

func TestSecretInAPing(t *testing.T) {
	w := newWorld(t)
	w.Origin("chat.example.test").Web(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if conn, _, _, err := ws.UpgradeHTTP(r, rw); err == nil {
			defer conn.Close()
			_, _ = wsutil.ReadClientText(conn) // answers pings
		}
	}))
	send := helperLine("ping", "wss://chat.example.test/")
	out := w.shell(send + " hello; " + send + " $DB_PASSWORD").Setenv("DB_PASSWORD=" + password).Run().Stdout
	w.has(out, "hello")
	w.lacks(out, password)
	w.wantFindings("secret chat.example.test blocked")
}
