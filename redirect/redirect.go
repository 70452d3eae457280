// Package redirect captures the traffic of a process tree without its help.
//
// On Linux the tree lives in a network namespace that has loopback and nothing
// else, so it has no way out even with the rules gone or the gateway dead.
// Every address is routed back to loopback, where nftables hands TCP and UDP to
// transparent sockets. Prepare makes all this from inside the namespace; Open
// serves those sockets from outside it. Loopback is for a machine that refuses
// namespaces.
package redirect

import "github.com/rontye/rontye/flow"

// Capture yields the flows of a process tree.
type Capture interface {
	// Serve starts handing flows to h.
	Serve(h flow.Handler)
	// Close hands over what is still queued, then stops.
	Close() error
}
