package cli

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/tap"
)

// keepFlags save what a subscriber would need in a dispute: a payload proves
// nothing once it is parted from its signature.
type keepFlags struct {
	Keep string `type:"nonempty" placeholder:"DIR" help:"Save each message that passes in this directory, as it arrived, for foil reconcile and foil verify (give that a .sig file as --signature)."`
}

func (f keepFlags) prepare() error {
	if f.Keep == "" {
		return nil
	}
	if err := os.MkdirAll(f.Keep, 0o700); err != nil {
		return fmt.Errorf("--keep: %w", err)
	}
	return nil
}

// save writes the message last, so that a crash leaves none without its signature.
// The name follows from the message, so one that is handled again is saved once.
func (f keepFlags) save(d *tap.Delivery) (err error) {
	if f.Keep == "" || !d.OK() {
		return nil
	}
	when := d.Verdict.Signed
	if when.IsZero() {
		when = d.Verdict.Logged
	}
	sum := sha256.Sum256(slices.Concat([]byte(d.Signature), d.Body))
	path := filepath.Join(f.Keep, fmt.Sprintf("%s-%x.msg", when.UTC().Format("20060102T150405.000Z"), sum[:16]))
	if d.Signature != "" {
		err = disk.Replace(path+".sig", []byte(d.Signature), 0o600)
	}
	if d.Receipt != nil {
		err = cmp.Or(err, disk.Replace(path+".receipt", d.Receipt.Marshal(), 0o600))
	}
	if err == nil {
		err = disk.Replace(path, d.Body, 0o600)
	}
	if err != nil {
		return fmt.Errorf("--keep: %w", err)
	}
	return nil
}
