package server

import (
	"slices"

	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A viewer decides which entries one request may show. Every route that shows or
// counts entries asks it.
type viewer struct {
	node    *chain.Node
	member  string
	auditor bool

	caller     contracts.Caller
	agreements map[uint64]bool
}

func (a *API) viewer(c *call) *viewer {
	return &viewer{node: a.node, member: c.Member, auditor: c.Auditor, caller: c.Caller, agreements: map[uint64]bool{}}
}

// owns reports whether a subject or topic is the caller's member's.
func (v *viewer) owns(name string) bool { return topic.Owner(name) == v.member }

// sees reports whether the caller may see an entry. A claim concerns the members
// that have a part in it, and whoever may see its agreement. A statement concerns
// its author and, if it took effect, whoever may read the effect. Founding,
// validators and keys are every member's business.
//
// Counts rely on this telling claims and batches apart by no more than a [chain.Lot] does.
func (v *viewer) sees(f *chain.Facts) (bool, error) {
	if v.auditor {
		return true, nil
	}
	switch kind, _ := entry.Peek(f.Bytes); kind {
	case entry.KindMessage, entry.KindNotice, entry.KindDecision:
		if members := f.Members(); slices.Contains(members[:], v.member) {
			return true, nil
		}
		return v.seesAgreement(f.Agreement)
	case entry.KindGenesis, entry.KindHandover, entry.KindSeal, entry.KindKey:
		return true, nil
	case entry.KindAgreement:
		return v.seesAgreement(f.Agreement)
	case entry.KindStatement:
		if v.owns(f.Signer) || f.Outcome != contracts.OK.String() {
			return v.owns(f.Signer), nil
		}
		return v.seesEffect(f)
	}
	return false, nil
}

// seesEffect reports whether the caller may read what an accepted statement did, and
// so may want to prove it.
func (v *viewer) seesEffect(f *chain.Facts) (bool, error) {
	switch body := f.Body.(type) {
	case contracts.LogBatch:
		return false, nil
	case contracts.RegisterKey, contracts.RotateKey, contracts.RevokeKey, contracts.SetSubject, contracts.Propose, contracts.Vote, contracts.Rate:
		return true, nil
	case contracts.Offer:
		return v.holds(func(state contracts.View) bool {
			return state.MaySee(contracts.Agreement{Provider: body.Terms.Provider(), Terms: body.Terms}, v.caller)
		})
	case contracts.ContractBody:
		return v.holds(func(state contracts.View) bool { return state.IsContractParty(v.member, body.ContractID(f.Index)) })
	case contracts.CatalogueBody:
		return v.holds(func(state contracts.View) bool { return state.ShowsCatalogue(body, f.Index, v.caller, v.node.Now()) })
	case contracts.AssetBody:
		return v.holds(func(state contracts.View) bool {
			asset, _ := state.Asset(body.AssetID())
			return asset.Concerns(v.member, v.node.Now())
		})
	}
	if id, isStep := contracts.AgreementOf(f.Body); isStep {
		return v.seesAgreement(id)
	}
	return v.seesSharing(f.Signer, f.Body)
}

// holds asks a question of the state.
func (v *viewer) holds(question func(contracts.View) bool) (answer bool, err error) {
	err = v.node.View(func(state contracts.View) error {
		answer = question(state)
		return nil
	})
	return answer && err == nil, err
}

// seesAgreement reports whether the caller may see the entries under an agreement.
// Answers to an open offer are for its provider alone, not for all who could answer.
func (v *viewer) seesAgreement(id uint64) (sees bool, err error) {
	sees, known := v.agreements[id]
	if known || id == 0 {
		return sees, nil
	}
	sees, err = v.holds(func(state contracts.View) bool {
		a, exists := state.Agreement(id)
		return exists && state.MaySee(a, v.caller) && (a.Consumer != "" || a.Provider == v.member)
	})
	v.agreements[id] = sees
	return sees, err
}

// maxReaderAgreements bounds the agreements that a search looks up one by one.
const maxReaderAgreements = 64

// reader tells the index where to look for what the caller may see. It is nil for an auditor.
func (v *viewer) reader() (*chain.Reader, error) {
	if v.auditor {
		return nil, nil
	}
	r := &chain.Reader{Member: v.member}
	return r, v.node.View(func(state contracts.View) error {
		for _, a := range state.Agreements(v.caller, "", 0, maxReaderAgreements) {
			r.Agreements = append(r.Agreements, a.ID)
		}
		if r.More = len(r.Agreements) == maxReaderAgreements; r.More {
			r.Agreements = nil
		}
		return nil
	})
}
