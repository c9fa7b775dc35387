package contracts

import (
	"time"

	"github.com/counterfoil/counterfoil/pki"
)

// Limits of contracts.
const (
	MaxContractParties = 8
	// MaxContractTopics bounds the patterns that a contract may grant, and the
	// grants that it holds at one time.
	MaxContractTopics = 16
	// MaxContractPayments bounds the payments of one step.
	MaxContractPayments = 16
	// MaxContractLife is how far ahead a contract's end may lie, and so the longest
	// that any template can hold credits.
	MaxContractLife = 3660 * 24 * time.Hour
)

// RoleContracts lets a subject send events to its member's contracts.
const RoleContracts = "contracts"

// A ContractStatus says how far a contract has come.
type ContractStatus string

// The statuses of a contract. Expiry is never stored: see [Contract.StatusAt].
const (
	ContractProposed ContractStatus = "proposed"
	ContractActive   ContractStatus = "active"
	// ContractExpired takes no events and grants nothing, and anyone may close it.
	ContractExpired   ContractStatus = "expired"
	ContractConcluded ContractStatus = "concluded"
	// ContractCancelled was closed before every party had joined.
	ContractCancelled ContractStatus = "cancelled"
)

// A Contract is a template with the parties and terms that it runs on.
type Contract struct {
	// ID is the index of the statement that opened it.
	ID uint64 `json:"id"`
	// Offer is what the parties sign, and never changes.
	Offer  OpenContract   `json:"offer"`
	Hash   Digest         `json:"hash"`
	Status ContractStatus `json:"status"`
	// Joined gives, by role, the index of each party's signature, and Keys its key.
	Joined map[string]uint64    `json:"joined"`
	Keys   map[string]pki.KeyID `json:"keys"`
	// Escrow is what is left of each role's deposit.
	Escrow map[string]Credits `json:"escrow"`
	State  Data               `json:"state"`
	Grants []ContractGrant    `json:"grants,omitempty"`
	// Closing lists the roles that have asked, since the last event, to end it early.
	Closing []string `json:"closing,omitempty"`
	// Last is the index of the newest statement that changed it.
	Last    uint64    `json:"last"`
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
}

// StatusAt returns the contract's status, taking its expiry into account.
func (c Contract) StatusAt(now time.Time) ContractStatus {
	if c.Ended.IsZero() && !now.Before(c.Offer.Until) {
		return ContractExpired
	}
	return c.Status
}

// RoleOf returns the role in which a member is a party.
func (c Contract) RoleOf(member string) (role string, isParty bool) {
	for _, role := range c.Offer.Roles() {
		if c.Offer.Parties[role] == member {
			return role, true
		}
	}
	return "", false
}

const inContracts = "contract " // Contract

func inContractsOf(member string) string { return "contract-of " + member + " " } // its id
func inContractSteps(id uint64) string   { return "contract-step " + padded(id) + " " }

// Contract returns the contract that the statement at index id opened.
func (v View) Contract(id uint64) (Contract, bool) { return load[Contract](v, inContracts+padded(id)) }

// Contracts returns up to limit contracts with ids above after, oldest first:
// those to which a member is a party, or all if member is "".
func (v View) Contracts(member string, after uint64, limit int) []Contract {
	if member == "" {
		return loadAfter[Contract](v, inContracts, after, limit)
	}
	var all []Contract
	for _, id := range loadAfter[uint64](v, inContractsOf(member), after, limit) {
		c, _ := v.Contract(id)
		all = append(all, c)
	}
	return all
}

// IsContractParty reports whether a contract names a member in any role.
func (v View) IsContractParty(member string, id uint64) bool {
	return v.Get(inContractsOf(member)+padded(id)) != nil
}

// loadAfter returns a page of the records that are kept by index under prefix.
func loadAfter[T any](s State, prefix string, after uint64, limit int) []T {
	var page []T
	last := prefix + padded(after)
	for key, value := range s.Scan(prefix) {
		if len(page) >= limit {
			break
		}
		if key > last {
			page = append(page, decode[T](key, value))
		}
	}
	return page
}
