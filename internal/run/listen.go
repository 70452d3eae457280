package run

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/rontye/rontye/internal/config"
)

// ListenAddr returns guardrail.listen, which is zero if no port is set.
func ListenAddr(cfg *config.Config) (netip.AddrPort, error) {
	if cfg.Listen == "" {
		return netip.AddrPort{}, nil
	}
	text := strings.ToLower(cfg.Listen)
	if port, ok := strings.CutPrefix(strings.TrimPrefix(text, "localhost"), ":"); ok {
		text = "127.0.0.1:" + port
	}
	addr, err := netip.ParseAddrPort(text)
	if err != nil || !addr.Addr().IsLoopback() || !addr.Addr().Is4() {
		return netip.AddrPort{}, fmt.Errorf("guardrail.listen: %q is not on IPv4 loopback, as 127.0.0.1:4180 is", cfg.Listen)
	} else if addr.Port() == 0 {
		return netip.AddrPort{}, nil
	}
	return addr, nil
}
