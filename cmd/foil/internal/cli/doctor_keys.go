package cli

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/shell"
)

// expiryNotice is how long before the end of a key or certificate the doctor warns.
const expiryNotice = 30 * 24 * time.Hour

// judgeMode says nothing of a pipe, or on Windows, where a mode does not tell who may read.
func judgeMode(path string) []check {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || runtime.GOOS == "windows" {
		return nil
	}
	next := "chmod 600 " + shell.Quote(path)
	switch mode := info.Mode().Perm(); {
	case mode&0o006 != 0:
		return []check{failed("key-mode", path, fmt.Errorf("its mode %03o opens it to every user of this machine", mode), next)}
	case mode&0o060 != 0:
		return []check{warned("key-mode", path, fmt.Sprintf("its mode %03o opens it to its group", mode), next)}
	}
	return []check{passed("key-mode", path, "only its owner can read it")}
}

// judgeKey looks at a key that a node has just accepted.
func judgeKey(k api.KeyInfo, now time.Time) check {
	const name = "key-standing"
	whose := fmt.Sprintf("registered to %s, for %s", k.Subject, joinPurposes(k.Purposes))
	switch state := showKey(k, now).State; {
	case state != "good":
		return failed(name, "", errors.New(whose+", but it is "+state), "see `foil key history "+k.ID.String()+"`, and use another key")
	case k.ReplacedBy != nil:
		return warned(name, "", fmt.Sprintf("%s, but replaced, and good only until %s", whose, stamp(k.NotAfter)), "set FOIL_KEY to the file of the key "+k.ReplacedBy.String())
	case k.NotAfter.IsZero():
		return passed(name, "", "%s, with no end", whose)
	case k.NotAfter.Sub(now) < expiryNotice:
		return warned(name, "", fmt.Sprintf("%s, but it ends at %s", whose, stamp(k.NotAfter)), "replace it with `foil key rotate`")
	}
	return passed(name, "", "%s, until %s", whose, stamp(k.NotAfter))
}

func judgeCertificate(of string, c *x509.Certificate, now time.Time) check {
	const name = "certificate"
	switch {
	case now.Before(c.NotBefore):
		return failed(name, of, errors.New("not valid before "+stamp(c.NotBefore)), "check this machine's clock")
	case now.After(c.NotAfter):
		return failed(name, of, errors.New("expired at "+stamp(c.NotAfter)), "renew it")
	case c.NotAfter.Sub(now) < expiryNotice:
		return warned(name, of, "expires at "+stamp(c.NotAfter), "renew it")
	}
	return passed(name, of, "valid until %s", stamp(c.NotAfter))
}

// judgeOwnCertificate looks at the certificate in config, if there is one.
func judgeOwnCertificate(of string, config *tls.Config) []check {
	if config == nil || len(config.Certificates) == 0 {
		return nil
	}
	return []check{judgeCertificate(of, config.Certificates[0].Leaf, time.Now())}
}
