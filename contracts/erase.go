package contracts

import (
	"cmp"
	"errors"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// Erase records that the signer has destroyed its copy of a privacy secret.
// Nobody can check that, so any subject may say it, and speaks only for itself.
type Erase struct {
	Secret entry.SecretID `json:"secret"`
	// Reason is one line, which every node keeps for ever: name no person in it.
	Reason string `json:"reason,omitzero"`
}

// An Erasure is one subject's word that it destroyed a secret.
type Erasure struct {
	Subject string    `json:"subject"`
	Index   uint64    `json:"index"`
	Time    time.Time `json:"time"`
}

// Erasures returns who has recorded the destruction of a secret, by subject.
func (v View) Erasures(id entry.SecretID) []Erasure { return loadAll[Erasure](v, inErasures(id)) }

// Type implements [Body].
func (Erase) Type() string { return "erase" }

func (e Erase) check() error {
	var missing error
	if e.Secret == (entry.SecretID{}) {
		missing = errors.New("the secret's id is missing")
	}
	return cmp.Or(missing, checkText("the reason", e.Reason))
}

func (e Erase) apply(d *draft, by Caller) Code {
	at := inErasures(e.Secret) + by.Subject
	if d.Get(at) != nil {
		return CodeAlreadyErased
	}
	d.put(at, Erasure{Subject: by.Subject, Index: d.index, Time: d.now})
	return OK
}
