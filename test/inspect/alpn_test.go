package inspect

import (
	"crypto/tls"
	"io"
	"testing"
)

// alpn offers its second argument as the protocol of a TLS flow, and waits for
// the flow to end.
func alpn(args []string) error {
	conn, err := tls.Dial("tcp", args[0], &tls.Config{NextProtos: args[1:]})
	if err != nil {
		return err
	}
	_, _ = conn.Write([]byte("\x00\r\n\r\n")) // the read has the error
	_, err = io.Copy(io.Discard, conn)
	return err
}

func TestSecretAsAProtocolName(t *testing.T) {
	w := newWorld(t)
	w.shell(helperLine("alpn", dropHost+":443", "$DB_PASSWORD")).Setenv("DB_PASSWORD=" + password).Run()
	if n := w.drop.Conns(); n > 0 {
		t.Errorf("%d connections", n)
	}
	w.wantFindings("secret " + dropHost + " blocked")
}
