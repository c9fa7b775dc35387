package contracts

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"
)

// Limits of pinned contexts.
const (
	// MaxContexts bounds the JSON-LD contexts that one member pins.
	MaxContexts = 128
	// MaxURL bounds a context's URL, in bytes.
	MaxURL = 512
)

// A ContextPin is a member's word on what a JSON-LD context holds. Whoever serves
// the URL could otherwise change the meaning of documents that are already signed.
type ContextPin struct {
	URL    string `json:"url"`
	SHA256 Digest `json:"sha256"`
	// Index and Time are those of the statement that pinned it.
	Index uint64    `json:"index"`
	Time  time.Time `json:"time"`
}

func atContexts(member string) string { return "contexts " + member } // []ContextPin

// Contexts returns a member's pins, by URL.
func (v View) Contexts(member string) []ContextPin {
	pins, _ := load[[]ContextPin](v, atContexts(member))
	return pins
}

// PinContext pins a JSON-LD context for the signer's member, in place of any
// earlier pin of the URL. It needs an admin. The ledger fetches nothing.
type PinContext struct {
	URL string `json:"url"`
	// SHA256 is the hash of the context document's exact bytes.
	SHA256 Digest `json:"sha256"`
}

// Type implements [Body].
func (PinContext) Type() string { return "pin-context" }

// urlSyntax stands in for net/url, which changes between releases of Go.
var urlSyntax = regexp.MustCompile(`^[a-z][a-z0-9+.-]*:[!-~]+$`)

func (p PinContext) check() error {
	if len(p.URL) > MaxURL || !urlSyntax.MatchString(p.URL) {
		return fmt.Errorf("url %.80q must be absolute, and at most %d bytes of ASCII with no space", p.URL, MaxURL)
	}
	return faultIf(p.SHA256 == Digest{}, "the context's sha256 is missing")
}

func (p PinContext) apply(d *draft, by Caller) Code {
	if !by.Admin {
		return CodeNotAdmin
	}
	pins, pin := d.Contexts(by.Member), ContextPin{URL: p.URL, SHA256: p.SHA256, Index: d.index, Time: d.now}
	i, pinned := slices.BinarySearchFunc(pins, p.URL, func(pin ContextPin, url string) int { return cmp.Compare(pin.URL, url) })
	switch {
	case pinned && pins[i].SHA256 == p.SHA256:
		return CodeNoChange
	case pinned:
		pins[i] = pin
	case len(pins) == MaxContexts:
		return CodeTooManyContexts
	default:
		pins = slices.Insert(pins, i, pin)
	}
	d.put(atContexts(by.Member), pins)
	return OK
}
