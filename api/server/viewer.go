package server

import (
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A viewer decides which entries one request may show.
type viewer struct {
	node    *chain.Node
	member  string
	auditor bool
	holders map[pki.KeyID]string

	caller     contracts.Caller
	agreements map[uint64]bool
}

func (a *API) viewer(c *call) *viewer {
	return &viewer{node: a.node, member: c.Member, auditor: c.Auditor, holders: map[pki.KeyID]string{},
		caller: c.Caller, agreements: map[uint64]bool{}}
}

// owns reports whether a subject or topic is the caller's member's.
func (v *viewer) owns(name string) bool { return topic.Owner(name) == v.member }

// holder returns the subject of a key, or "" if it has none.
func (v *viewer) holder(id pki.KeyID) (subject string, err error) {
	subject, known := v.holders[id]
	if known {
		return subject, nil
	}
	err = v.node.View(func(state contracts.View) error {
		key, _ := state.Key(id)
		subject = key.Subject
		return nil
	})
	v.holders[id] = subject
	return subject, err
}

// sees reports whether the caller may see an entry. A message concerns the
// topic's owner, the observer and the signer, and a notice or a statement its
// author. Those under an agreement also concern whoever may see it. Founding,
// validators and keys are every member's business.
func (v *viewer) sees(encoded []byte) (bool, error) {
	if v.auditor {
		return true, nil
	}
	if observer, standing, claim := entry.Observed(encoded); claim != nil {
		if v.owns(string(observer)) || claim.Kind() == entry.KindMessage && v.owns(string(claim.Topic())) {
			return true, nil
		}
		agreement, _, _ := claim.Delivery()
		if sees, err := v.seesAgreement(agreement); sees || err != nil {
			return sees, err
		}
		if standing == entry.Unsigned || standing == entry.UnknownKey {
			return false, nil
		}
		id, _ := claim.Key()
		holder, err := v.holder(id)
		return v.owns(holder), err
	}
	e, err := entry.Parse(encoded)
	if err != nil {
		return false, err
	}
	switch e.Kind {
	case entry.KindGenesis, entry.KindHandover, entry.KindSeal, entry.KindKey:
		return true, nil
	case entry.KindStatement:
		if v.owns(e.Statement.Subject) || isPublic(e.Statement) {
			return true, nil
		}
		return v.seesStep(e.Statement)
	case entry.KindAgreement:
		return v.seesAgreement(e.Agreement.ID)
	}
	return false, nil
}

// isPublic reports whether a statement is one whose effect every caller can
// read anyway, and so may want to prove.
func isPublic(s *entry.Statement) bool {
	said, err := contracts.ReadStatement(s.JWS)
	if err != nil || s.Outcome != uint16(contracts.OK) {
		return false
	}
	switch said.Body.(type) {
	case contracts.RegisterKey, contracts.RotateKey, contracts.RevokeKey, contracts.SetSubject, contracts.Propose, contracts.Vote, contracts.Rate:
		return true
	}
	return false
}
