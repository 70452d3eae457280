package agents

import (
	"slices"

	"github.com/rontye/rontye/classify/saiddid"
	"github.com/rontye/rontye/classify/saiddid/hostname"
	"github.com/rontye/rontye/flow"
)

// SaidDid returns the engine's configuration as far as the table and the
// snapshot give it. The caller adds Sink, Enforce, Expect and Hostname.
func (s *Snapshot) SaidDid() saiddid.Config {
	profiles := map[*Agent]*saiddid.Profile{}
	for _, a := range All() {
		profiles[a] = &saiddid.Profile{Name: a.Name, Vendor: a.Vendor, Updates: a.Updates, Packages: a.Packages}
	}
	return saiddid.Config{
		Project:   s.env.Project,
		Recognize: func(p *flow.Process) *saiddid.Profile { return profiles[Recognize(p)] },
		Hint:      func(userAgent string) *saiddid.Profile { return profiles[ByUserAgent(userAgent)] },
		Start:     s.start,
	}
}

func (s *Snapshot) start() saiddid.Start {
	c := s.Configured()
	start := saiddid.Start{Models: c.Models, MCP: c.MCP, Sources: slices.Concat(c.Remotes, c.Registries), NPM: c.NPM}
	if slices.ContainsFunc(c.Models, hostname.IsLoopback) {
		// The gateway may know a local model by any of its names.
		start.Models = slices.Concat(c.Models, []string{"localhost", "127.0.0.1", "::1"})
	}
	for _, p := range Providers() {
		start.Providers = append(start.Providers, p.Hosts...)
	}
	for _, key := range c.Keys {
		start.Keys = append(start.Keys, saiddid.Fingerprint(key))
	}
	return start
}
