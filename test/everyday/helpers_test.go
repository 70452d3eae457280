//go:build linux

package everyday

import (
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	"github.com/rontye/rontye/internal/testnet"
)

func helpers() testnet.Helpers {
	return testnet.Helpers{
		"get":       func(args []string) error { return fetch(http.DefaultTransport, "GET", args[0], "") },
		"h3":        fetchH3,
		"h3-agent":  actOverH3,
		"ech":       dialECH,
		"dot":       lookUpOverTLS,
		"websocket": echoWebSocket,
	}
}

// helper is a helper's command line for a script.
func helper(name string) string { return strings.Join(testnet.Helper(name), " ") }

func fetch(t http.RoundTripper, method, url, body string) error {
	resp, err := t.RoundTrip(must(http.NewRequest(method, url, strings.NewReader(body))))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	fmt.Print(resp.Proto, " ", resp.StatusCode, " ")
	_, err = io.Copy(os.Stdout, resp.Body)
	fmt.Println(resp.Trailer.Get("Sum"))
	return err
}

// fetchH3 takes METHOD URL BODY, and perhaps an address to send it to.
func fetchH3(args []string) error {
	t := &http3.Transport{}
	defer t.Close()
	if len(args) > 3 {
		t.Dial = func(ctx context.Context, _ string, config *tls.Config, settings *quic.Config) (*quic.Conn, error) {
			return quic.DialAddr(ctx, args[3], config, settings)
		}
	}
	return fetch(t, args[0], args[1], args[2])
}

// actOverH3 posts a body to a model, and then runs a command as an agent would.
func actOverH3(args []string) error {
	if err := fetchH3([]string{"POST", args[0], args[1]}); err != nil {
		return err
	}
	return exec.Command("sh", "-c", args[2]).Run()
}

// echConfig is an ECHConfig with X25519, HKDF-SHA256 and AES-128-GCM.
func echConfig(key *ecdh.PrivateKey, public string) []byte {
	contents := slices.Concat([]byte{1, 0, 0x20, 0, 32}, key.PublicKey().Bytes(), []byte{0, 4, 0, 1, 0, 1, 32, byte(len(public))}, []byte(public), []byte{0, 0})
	return append([]byte{0xfe, 0x0d, 0, byte(len(contents))}, contents...)
}

func newECHKey() *ecdh.PrivateKey { return must(ecdh.X25519().GenerateKey(rand.Reader)) }

// dialECH takes the public name, the hidden one, and a file with the ECHConfig.
func dialECH(args []string) error {
	config := must(os.ReadFile(args[2]))
	return fetch(&http.Transport{DialTLSContext: func(context.Context, string, string) (net.Conn, error) {
		return tls.Dial("tcp", args[0]+":443", &tls.Config{ServerName: args[1], EncryptedClientHelloConfigList: append([]byte{0, byte(len(config))}, config...)})
	}}, "GET", "https://"+args[1]+"/", "")
}

// lookUpOverTLS takes a resolver and a name, and prints the name's addresses.
func lookUpOverTLS(args []string) error {
	resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return tls.Dial("tcp", args[0]+":853", nil)
	}}
	addrs, err := resolver.LookupHost(context.Background(), args[1])
	fmt.Println(addrs)
	return err
}

func echoWebSocket(args []string) error {
	c, _, _, err := ws.Dial(context.Background(), args[0])
	if err != nil {
		return err
	}
	defer c.Close()
	if err := wsutil.WriteClientText(c, []byte("ping")); err != nil {
		return err
	}
	text, err := wsutil.ReadServerText(c)
	fmt.Println(string(text))
	return err
}
