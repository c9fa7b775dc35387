package api

import (
	"context"
	"net/url"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

// A Moment is a point in the ledger's past. Its zero value is the present.
type Moment struct {
	// Index is just after that entry, at its time. At most one of it and Time is set.
	Index *uint64
	// Time is after all that was logged up to and at that time.
	Time time.Time
}

// State is who and what stood at some moment.
type State struct {
	Size uint64    `json:"size" doc:"The size of the log then"`
	Time time.Time `json:"time" doc:"The time by which expiry is judged"`

	Members    []contracts.Member  `json:"members"`
	Subjects   []contracts.Subject `json:"subjects"`
	Keys       []PastKey           `json:"keys"`
	Agreements []PastAgreement     `json:"agreements" doc:"Those that the caller may see now"`
}

// A PastKey is a key as it stood.
type PastKey struct {
	ID pki.KeyID `json:"id"`
	contracts.KeyTerms
	Standing string `json:"standing" doc:"For its own purposes: good, revoked, expired, not-yet-valid or suspended"`
	// CompromisedSince is hindsight: the ledger may have learnt of it afterwards.
	CompromisedSince time.Time `json:"compromised_since,omitzero" doc:"Set if, by what is known now, the key was already compromised"`
}

// A PastAgreement is an offer or agreement as it stood.
type PastAgreement struct {
	ID       uint64                   `json:"id"`
	Provider string                   `json:"provider"`
	Consumer string                   `json:"consumer,omitempty"`
	State    contracts.AgreementState `json:"state"`
	InForce  bool                     `json:"in_force" doc:"It was active and not barred"`
	Barred   string                   `json:"barred,omitempty" doc:"Why the members' standing gave it no effect"`

	Version int       `json:"version,omitempty" doc:"Of the terms that both had signed"`
	Entry   uint64    `json:"entry,omitempty" doc:"The agreement entry that holds those terms"`
	Topics  []string  `json:"topics,omitempty"`
	Starts  time.Time `json:"starts,omitzero"`
	Ends    time.Time `json:"ends,omitzero" doc:"As was known then"`
}

// StateAt returns the members, subjects, keys and agreements as they stood. A name
// that is not empty narrows it to one member, or to one subject of it.
func (c *Client) StateAt(ctx context.Context, m Moment, name string) (*State, error) {
	query := url.Values{}
	setIf(query, "index", m.Index, func(index *uint64) string { return decimal(*index) })
	setIf(query, "time", m.Time.UTC(), rfc3339)
	setTexts(query, map[string]string{"member": name})
	return get[State](ctx, c, scanning, request{path: "/v1/state", query: query})
}
