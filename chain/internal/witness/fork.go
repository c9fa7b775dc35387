package witness

import (
	"cmp"
	"slices"

	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A Fork is the record that a quorum signed two histories. Its evidence is kept
// under its number.
type Fork struct {
	// Number counts forks from 1.
	Number uint64 `json:"number"`
	// Forked is as it was judged when the chaincode had followed so many Handovers. A
	// later handover does not make its signers count as retired.
	evidence.Forked
	Handovers uint `json:"handovers"`
	Origin
}

// forkList is an object because CouchDB keeps only those as documents.
type forkList struct {
	Forks []Fork `json:"forks"`
}

func (t *tx) forks() ([]Fork, error) {
	list, err := load[forkList](t, atForks)
	return cmp.Or(list, &forkList{[]Fork{}}).Forks, err
}

func (t *tx) evidence(number uint64) (any, error) {
	file, err := t.state.GetState(atEvidence(number))
	if err != nil || len(file) == 0 {
		return nil, err
	}
	proof, err := evidence.ParseFork(file)
	if err == nil {
		file, err = proof.Marshal()
	}
	return strictjson.Raw(file), err
}

// reportFork is the trace that a refused Advance cannot leave. It stops nothing:
// the anchors go on with their own history, or retired keys could halt them.
func (t *tx) reportFork() (any, error) {
	proof, err := evidence.ParseFork([]byte(t.Args[0]))
	if err != nil {
		return nil, refuse(BadCall, "the evidence: %v", err)
	}
	trust, err := t.trust()
	if err != nil {
		return nil, err
	}
	forked, err := proof.Verify(trust)
	if err != nil {
		return nil, refuse(Unproved, "%v", err)
	}
	known, err := t.forks()
	if err != nil {
		return nil, err
	}
	fork := Fork{Number: uint64(len(known)) + 1, Forked: forked, Handovers: uint(len(trust.Handovers())), Origin: t.Origin}
	// One fork yields endless pairs of checkpoints. Each roster gets two places, so
	// that what retired keys sign cannot crowd out what the present ones do.
	if slices.ContainsFunc(known, func(f Fork) bool { return f.Handovers == fork.Handovers && f.Retired == fork.Retired }) {
		return nil, nil
	}
	file, err := proof.Marshal()
	if err == nil && len(file) > MaxInput {
		return nil, refuse(BadCall, "the evidence has more than %d bytes when it is written out", MaxInput)
	}
	if err == nil {
		err = cmp.Or(t.state.PutState(atEvidence(fork.Number), file), t.put(atForks, forkList{append(known, fork)}))
	}
	if err != nil {
		return nil, err
	}
	return t.announce(fork)
}
