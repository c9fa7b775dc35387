// Package loopback decides where plain HTTP is safe, and finds free ports there.
package loopback

import (
	"net/netip"
	"strings"
)

// Is reports whether host certainly names this machine. It resolves
// nothing, since a name can be made to resolve to something else next time.
func Is(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().IsLoopback()
	}
	return strings.EqualFold(host, "localhost")
}
