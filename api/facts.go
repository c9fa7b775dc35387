package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
)

// EndedKept is how long an agreement stays among the [Facts] after it has ended for good.
const EndedKept = 7 * 24 * time.Hour

// Facts are the part of the ledger's state that access decisions rest on: all of
// it, or the records that have changed since a [FactsCursor].
type Facts struct {
	FactsCursor
	// Whole is set if these replace all earlier facts.
	Whole bool `json:"whole,omitzero"`
	// AsOf is when a quorum of validators signed the log at this size, and Time is
	// that of the newest entry.
	AsOf time.Time `json:"as_of"`
	Time time.Time `json:"time"`

	Members  []contracts.Member  `json:"members,omitempty"`
	Subjects []contracts.Subject `json:"subjects,omitempty"`
	// Keys come without their history.
	Keys       []contracts.Key `json:"keys,omitempty"`
	Agreements []AgreementFact `json:"agreements,omitempty"`
	// Contracts, Markets and Policies, if set, replace all earlier ones.
	Markets   *MarketFacts   `json:"markets,omitzero"`
	Contracts *ContractFacts `json:"contracts,omitzero"`
	Policies  *PolicyFacts   `json:"policies,omitzero"`
}

// A FactsCursor says which facts somebody has. The zero value says none.
type FactsCursor struct {
	// Size is that of the log.
	Size uint64 `json:"size"`
	// Only is set to the caller's member if it is no broker or auditor, and so is
	// shown only its own agreements, contracts, markets and policies.
	Only string `json:"only,omitzero"`
}

// An AgreementFact is a signed agreement without its prices, credits, payload
// rules, disputes and counts.
type AgreementFact struct {
	contracts.Agreement
	// Relayed stands in for the rules and the encryption policy.
	Relayed bool `json:"relayed,omitzero"`
}

// Forgotten reports whether it ended more than [EndedKept] ago.
func (a *AgreementFact) Forgotten(now time.Time) bool {
	long := func(end time.Time) bool { return !end.IsZero() && now.Sub(end) > EndedKept }
	return long(a.Ends()) || long(a.Closed)
}

// ContractFacts are the grants of custom contracts.
type ContractFacts struct {
	Grants []contracts.ContractGrant `json:"grants,omitempty"`
}

// MarketFacts are the markets, each with only the members that are in it.
type MarketFacts struct {
	Markets []contracts.Market `json:"markets,omitempty"`
}

// PolicyFacts are the policies in force.
type PolicyFacts struct {
	InForce []contracts.Policy `json:"in_force,omitempty"`
	// Withheld names the members that have policies which the caller may not read.
	Withheld []string `json:"withheld,omitempty"`
}

// Empty reports whether f only says that nothing has changed.
func (f *Facts) Empty() bool {
	return !f.Whole && len(f.Members)+len(f.Subjects)+len(f.Keys)+len(f.Agreements) == 0 && f.Contracts == nil && f.Markets == nil && f.Policies == nil
}

const (
	maxFactsBytes = 256 << 20
	// freshFacts is the age beyond which another node may have better ones.
	freshFacts = 5 * time.Second
)

// Facts returns what has changed since a cursor, as soon as anything has and
// otherwise after a second. It returns all the facts if whole is set, or if the
// node cannot tell what changed; they are never older than the cursor.
//
// Size and AsOf are proved. The rest is the word of a node, which could withhold
// a change or invent one: ask nodes that you trust.
func (c *Client) Facts(ctx context.Context, since FactsCursor, whole bool) (*Facts, error) {
	r := request{path: "/v1/facts", query: url.Values{
		"since": {strconv.FormatUint(since.Size, 10)}, "only": {since.Only}, "whole": {strconv.FormatBool(whole)},
	}}
	p := pace{stagger: wire.Heartbeat + reading.stagger, limit: scanning.limit}
	var best atomic.Pointer[Facts]
	facts, err := ask(ctx, c, p, func(ctx context.Context, n *node) (*Facts, error) {
		facts, err := c.factsFrom(ctx, n, r)
		switch {
		case err != nil:
			return nil, err
		case facts.Size < since.Size:
			return nil, fmt.Errorf("the node's facts are of %d entries, and those in hand of %d", facts.Size, since.Size)
		case !facts.Whole && (whole || since.Size == 0 || facts.Only != since.Only):
			return nil, errors.New("the node sent changes to facts that are not in hand")
		case time.Since(facts.AsOf) <= freshFacts:
			return facts, nil
		}
		for old := best.Load(); old == nil || facts.AsOf.After(old.AsOf); old = best.Load() {
			best.CompareAndSwap(old, facts)
		}
		return nil, errDoubtful
	})
	if old := best.Load(); err != nil && old != nil {
		return old, nil
	}
	return facts, err
}

func (c *Client) factsFrom(ctx context.Context, n *node, r request) (*Facts, error) {
	body, err := c.open(ctx, n, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var answer struct {
		Checkpoint string `json:"checkpoint"`
		Facts      Facts  `json:"facts"`
	}
	if err := json.NewDecoder(io.LimitReader(body, maxFactsBytes)).Decode(&answer); err != nil {
		return nil, fmt.Errorf("the facts are unreadable, or more than %d bytes: %w", maxFactsBytes, err)
	}
	head, err := (&heads{client: c, node: n, trust: c.trust}).open(ctx, []byte(answer.Checkpoint))
	if err != nil {
		return nil, err
	}
	answer.Facts.Size, answer.Facts.AsOf = head.Size, head.Time
	return &answer.Facts, nil
}
