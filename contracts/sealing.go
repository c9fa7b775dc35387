package contracts

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A SealScope says for whom an owner seals: the parties to one of its agreements,
// or a group that it names. Exactly one field is set. Each scope has its own epoch.
type SealScope struct {
	Agreement uint64 `json:"agreement,omitzero"`
	Group     string `json:"group,omitzero"`
}

// String returns "agreement 42" or "group plant".
func (s SealScope) String() string {
	if s.Agreement != 0 {
		return fmt.Sprint("agreement ", s.Agreement)
	}
	return "group " + s.Group
}

// Check reports why no ledger would take the scope.
func (s SealScope) Check() error {
	if s.Agreement != 0 || s.Group == "" {
		return faultIf((s.Agreement != 0) == (s.Group != ""), "name either an agreement or a group")
	}
	return checkLabel("group", s.Group)
}

// SeesScope reports whether the caller may read a scope's epoch. The ledger does
// not know who is in a group, so a group's is open to all members.
func (v View) SeesScope(s SealScope, by Caller) bool {
	if s.Agreement == 0 {
		return true
	}
	a, exists := v.Agreement(s.Agreement)
	return exists && v.MaySee(a, by)
}

// A DataKeyID names one of an owner's data keys. Its text form is hexadecimal.
type DataKeyID [16]byte

func (id DataKeyID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (id DataKeyID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *DataKeyID) UnmarshalText(text []byte) error {
	decoded, err := hex.AppendDecode(nil, text)
	if err != nil || len(decoded) != len(id) {
		return fmt.Errorf("a data key's id is %d hexadecimal digits", 2*len(id))
	}
	*id = DataKeyID(decoded)
	return nil
}

// The records below hold no key material. Each points to the statement that does,
// whose receipt also proves who published it.

// An Authority is one set of a member's public sealing parameters.
type Authority struct {
	// Hash is the SHA-256 of the parameters.
	Hash  Digest    `json:"hash"`
	Index uint64    `json:"index"`
	Time  time.Time `json:"time"`
}

// A DataKey says where a wrapped data key was published.
type DataKey struct {
	SealScope
	Epoch uint64 `json:"epoch"`
	Index uint64 `json:"index"`
}

// An IssuedKey is the newest attribute key that an owner has sent to one
// registered key, for one epoch of a scope.
type IssuedKey struct {
	Subject    string    `json:"subject"`
	Key        pki.KeyID `json:"key"`
	Attributes []string  `json:"attributes,omitempty"`
	Index      uint64    `json:"index"`
	Time       time.Time `json:"time"`
}

// Concerns reports whether the caller may see a key that owner issued.
func (k IssuedKey) Concerns(owner string, by Caller) bool {
	return by.Auditor || by.Member == owner || by.Member == topic.Owner(k.Subject)
}

// An Epoch is where a scope stands. It is all zero until the first turn.
type Epoch struct {
	Number uint64    `json:"number"`
	Reason string    `json:"reason,omitzero"`
	Index  uint64    `json:"index,omitzero"`
	Time   time.Time `json:"time,omitzero"`
}

func atAuthority(member string) string            { return "authority " + member }                  // the newest Authority
func inAuthorities(member string) string          { return "authorities " + member + " " }          // Authority, by index
func atDataKey(owner string, id DataKeyID) string { return "datakey " + owner + " " + id.String() } // DataKey
func atEpoch(owner string, s SealScope) string    { return "epoch " + owner + " " + s.String() }    // Epoch

func inIssued(owner string, s SealScope, epoch uint64) string { // IssuedKey, by the recipient's key
	return "issued " + owner + " " + s.String() + " " + padded(epoch) + " "
}

// Authority returns a member's newest parameters.
func (v View) Authority(member string) (Authority, bool) {
	return load[Authority](v, atAuthority(member))
}

// Authorities returns all the parameters that a member has published, oldest first.
func (v View) Authorities(member string) []Authority {
	return loadAll[Authority](v, inAuthorities(member))
}

// DataKey returns one of an owner's data keys.
func (v View) DataKey(owner string, id DataKeyID) (DataKey, bool) {
	return load[DataKey](v, atDataKey(owner, id))
}

// Epoch returns the present epoch of an owner's scope.
func (v View) Epoch(owner string, s SealScope) Epoch {
	epoch, _ := load[Epoch](v, atEpoch(owner, s))
	return epoch
}

// IssuedKey returns what an owner last issued to a key for an epoch.
func (v View) IssuedKey(owner string, s SealScope, epoch uint64, to pki.KeyID) (IssuedKey, bool) {
	return load[IssuedKey](v, inIssued(owner, s, epoch)+to.String())
}

// IssuedKeys returns one record for each key that holds an epoch, in log order.
func (v View) IssuedKeys(owner string, s SealScope, epoch uint64) []IssuedKey {
	keys := loadAll[IssuedKey](v, inIssued(owner, s, epoch))
	slices.SortFunc(keys, func(a, b IssuedKey) int { return cmp.Compare(a.Index, b.Index) })
	return keys
}
