package tap

import (
	"crypto/tls"

	"github.com/counterfoil/counterfoil/internal/tlsfile"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// ReadPassword returns a broker's password from a file, less its line end, or from
// an environment variable. With neither named it returns "".
func ReadPassword(file, variable string) (string, error) { return broker.ReadPassword(file, variable) }

// ReadTLS loads PEM files for reaching a broker: the authorities to trust in place
// of the system's, and a client certificate with its key. Any may be "". If all
// are, the result is nil.
func ReadTLS(caFile, certFile, keyFile string) (*tls.Config, error) {
	return tlsfile.Read(caFile, certFile, keyFile)
}
