// Package gateway is what happens to a captured flow: DNS, TLS termination,
// HTTP/1.1, h2, WebSocket, raw TCP and UDP, and the upstream dial.
//
// It knows no policy, model protocol or record. A Guard makes each decision and
// hears each outcome, and a Stage inspects an exchange inline.
package gateway

import "github.com/rontye/rontye/flow"

// Gateway implements flow.Handler.
type Gateway struct{ cfg Config }

// New returns a gateway. It does no I/O.
func New(cfg Config) *Gateway { return &Gateway{cfg} }

// ServeStream serves a captured connection and closes it.
func (g *Gateway) ServeStream(s flow.Stream) { s.Conn.Close() }

// ServePacket serves a captured packet without blocking.
func (g *Gateway) ServePacket(flow.Packet) {}

// Close ends every flow, and returns once the last outcome has been reported.
func (g *Gateway) Close() error { return nil }
