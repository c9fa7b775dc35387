package contracts

import (
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// The actions that a contract can grant.
const (
	GrantRead  = "read"
	GrantWrite = "write"
)

// A ContractGrant lets a member read or write another party's topics.
type ContractGrant struct {
	Contract uint64 `json:"contract"`
	Member   string `json:"member"`
	Action   string `json:"action"`
	// Topic is a pattern within those that its owner signed for.
	Topic string `json:"topic"`
	// Until is never after the contract's end.
	Until time.Time `json:"until"`
}

const (
	// inGrantors spares readers the terms and state of every contract.
	inGrantors      = "contract-grants "       // []ContractGrant, by contract
	atGrantsChanged = "contract-grants-change" // an entry's index
)

func (c Contract) resolve(grants []outcomeGrant) (resolved []ContractGrant) {
	for _, g := range grants {
		until := c.Offer.Until
		if g.Until != nil && *g.Until < until.Unix() {
			until = time.Unix(max(*g.Until, 0), 0).UTC()
		}
		resolved = append(resolved, ContractGrant{Contract: c.ID, Member: c.Offer.Parties[g.To], Action: g.Action, Topic: g.Topic, Until: until})
	}
	return resolved
}

// ContractGrants returns the grants in force, by contract: those that have not
// run out, and whose holder and owner are both active members.
func (v View) ContractGrants(now time.Time) []ContractGrant {
	active := map[string]bool{}
	for _, m := range v.Members() {
		active[m.Name] = m.Status == Active
	}
	var inForce []ContractGrant
	for key, value := range v.Scan(inGrantors) {
		for _, g := range decode[[]ContractGrant](key, value) {
			if now.Before(g.Until) && active[g.Member] && active[topic.Owner(g.Topic)] {
				inForce = append(inForce, g)
			}
		}
	}
	return inForce
}

// ContractGrantsChanged returns the index of the newest statement that changed a
// contract's grants. While it and the members' statuses stay the same, the result
// of [View.ContractGrants] changes only as grants run out.
func (v View) ContractGrantsChanged() uint64 {
	index, _ := load[uint64](v, atGrantsChanged)
	return index
}
