package contracts

import (
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

// A Purpose is something that a key may be used for.
type Purpose string

// The purposes of a key.
const (
	// PurposeSign is signing messages and logging batches.
	PurposeSign Purpose = "sign"
	// PurposeEncrypt is receiving what others encrypt. It gives no voice.
	PurposeEncrypt Purpose = "encrypt"
	// PurposeAdmin is managing the member's keys and subjects, and voting.
	PurposeAdmin Purpose = "admin"
)

// A Key is a registered key with its whole life.
type Key struct {
	ID     pki.KeyID      `json:"id"`
	Public *pki.PublicKey `json:"public"`
	KeyTerms
	History []KeyEvent `json:"history"`
}

// KeyTerms say whose a key is, and what it is good for and when.
type KeyTerms struct {
	Subject string `json:"subject"`
	// Index is that of the key entry, which proves the registration.
	Index    uint64    `json:"index"`
	Purposes []Purpose `json:"purposes"`
	// The key is valid from NotBefore up to, but not at, NotAfter. A zero time
	// sets no bound. Rotation brings NotAfter forward.
	NotBefore time.Time `json:"not_before,omitzero"`
	NotAfter  time.Time `json:"not_after,omitzero"`

	Revoked    *Revocation `json:"revoked,omitzero"`
	Replaces   *pki.KeyID  `json:"replaces,omitzero"`
	ReplacedBy *pki.KeyID  `json:"replaced_by,omitzero"`
}

// Has reports whether the key has the purpose.
func (k KeyTerms) Has(p Purpose) bool { return slices.Contains(k.Purposes, p) }

// A Revocation ends a key for good.
type Revocation struct {
	// Index and Time are those of the statement that first revoked the key.
	Index  uint64    `json:"index"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason,omitzero"`
	// CompromisedSince, if set, casts doubt on what the key signed from then on,
	// though the log found the key good at the time.
	CompromisedSince time.Time `json:"compromised_since,omitzero"`
}

// A KeyEvent is one step in a key's life.
type KeyEvent struct {
	// Event is "registered", "rotated", "revoked" or "compromise-backdated".
	Event string `json:"event"`
	// Index and Time are those of the statement that caused it, or the genesis.
	Index uint64    `json:"index"`
	Time  time.Time `json:"time"`
	// By is the subject that signed the statement. It is empty for the genesis
	// and for the consortium's vote.
	By     string `json:"by,omitzero"`
	Reason string `json:"reason,omitzero"`
}

func (v View) terms(id pki.KeyID) (KeyTerms, bool) { return load[KeyTerms](v, atKey(id)) }

// PublicKey returns a registered key, whatever has become of it.
func (v View) PublicKey(id pki.KeyID) (*pki.PublicKey, bool) {
	stored := v.Get(atPublicKey(id))
	if stored == nil {
		return nil, false
	}
	key, known := publicKeys.Get(id)
	if !known {
		key = decode[*pki.PublicKey](atPublicKey(id), stored)
		publicKeys.Add(id, key)
	}
	return key, true
}

// publicKeys spares checking a key again, which costs more than a signature. An id
// is its key's hash and keys never change, so no result depends on what is here.
var publicKeys, _ = lru.New[pki.KeyID, *pki.PublicKey](4096)

// Key returns a registered key with its history.
func (v View) Key(id pki.KeyID) (Key, bool) {
	terms, registered := v.terms(id)
	if !registered {
		return Key{}, false
	}
	public, _ := v.PublicKey(id)
	return Key{ID: id, Public: public, KeyTerms: terms, History: loadAll[KeyEvent](v, inHistory(id))}, true
}

// KeysOf returns every key that a subject has had, oldest first.
func (v View) KeysOf(subject string) []Key {
	var keys []Key
	for _, id := range loadAll[pki.KeyID](v, inKeysOf(subject)) {
		key, _ := v.Key(id)
		keys = append(keys, key)
	}
	return keys
}

// addKey is the one way in for a key, so each has a key entry.
func (d *draft) addKey(public *pki.PublicKey, terms KeyTerms, by string) {
	id := public.ID()
	terms.Index = d.log(entry.Entry{Kind: entry.KindKey, Key: &entry.Key{Subject: terms.Subject, Key: public}})
	d.put(atPublicKey(id), public)
	d.put(inKeysOf(terms.Subject)+padded(terms.Index), id)
	d.putKey(id, terms, KeyEvent{Event: "registered", By: by})
	if _, exists := d.Subject(terms.Subject); !exists {
		d.put(atSubject(terms.Subject), Subject{Name: terms.Subject})
	}
	if terms.Has(PurposeAdmin) {
		m, _ := d.Member(terms.Subject)
		m.Admins = append(m.Admins, id)
		d.put(atMember(m.Name), m)
	}
}

func (d *draft) putKey(id pki.KeyID, terms KeyTerms, event KeyEvent) {
	event.Index, event.Time = d.index, d.now
	d.put(atKey(id), terms)
	d.put(inHistory(id)+padded(d.index), event)
}

// settleAdmins follows any change to an admin key. It drops the dead from the
// member's list, and requires that one key remain which is valid now and never
// expires. So no lapse of time can take a member's vote away, and every active
// member counts as a voter.
func (d *draft) settleAdmins(changed KeyTerms) Code {
	if !changed.Has(PurposeAdmin) {
		return OK
	}
	m, _ := d.Member(changed.Subject)
	lasting := false
	m.Admins = slices.DeleteFunc(m.Admins, func(id pki.KeyID) bool {
		key, _ := d.terms(id)
		validity := key.validity(d.now)
		lasting = lasting || validity == entry.Good && key.NotAfter.IsZero()
		return validity == entry.Revoked || validity == entry.Expired
	})
	switch {
	case !lasting:
		return CodeLastAdmin
	case len(m.Admins) > MaxAdmins:
		return CodeTooManyAdmins
	}
	d.put(atMember(m.Name), m)
	return OK
}
