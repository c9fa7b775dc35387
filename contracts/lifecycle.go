package contracts

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// RegisterKey binds a key to a subject for ever, and creates the subject if it
// is new. It needs an admin of the subject's member.
type RegisterKey struct {
	Subject string         `json:"subject"`
	Key     *pki.PublicKey `json:"key"`
	// Proof is the result of [ProvePossession] for this subject.
	Proof string `json:"proof"`
	// Purposes defaults to sign. Only the member's own name can have admin keys.
	Purposes  []Purpose `json:"purposes,omitempty"`
	NotBefore time.Time `json:"not_before,omitzero"`
	NotAfter  time.Time `json:"not_after,omitzero"`
}

// Type implements [Body].
func (RegisterKey) Type() string { return "register-key" }

func (r RegisterKey) check() error {
	if !r.NotAfter.IsZero() && !r.NotAfter.After(r.NotBefore) {
		return errors.New("not_after must be later than not_before")
	}
	return cmp.Or(
		topic.CheckSubject(r.Subject),
		ProvenKey{r.Key, r.Proof}.check(),
		checkSet("purposes", r.Purposes, 3, r.checkPurpose),
		checkTime("not_before", r.NotBefore),
		checkTime("not_after", r.NotAfter),
	)
}

func (r RegisterKey) checkPurpose(p Purpose) error {
	switch member := topic.Owner(r.Subject); {
	case p != PurposeSign && p != PurposeEncrypt && p != PurposeAdmin:
		return fmt.Errorf("purpose %.80q must be sign, encrypt or admin", p)
	case p == PurposeAdmin && r.Subject != member:
		return fmt.Errorf("an admin key's subject is the member itself: register it to %.80q", member)
	}
	return nil
}

func (r RegisterKey) apply(d *draft, by Caller) Code {
	if code := by.administers(r.Subject); code != OK {
		return code
	}
	terms := KeyTerms{Subject: r.Subject, Purposes: sorted(r.Purposes), NotBefore: r.NotBefore.UTC(), NotAfter: r.NotAfter.UTC()}
	if len(terms.Purposes) == 0 {
		terms.Purposes = []Purpose{PurposeSign}
	}
	if known, registered := d.terms(r.Key.ID()); registered {
		return known.conflict(terms)
	}
	return d.register(ProvenKey{r.Key, r.Proof}, terms, by)
}

// conflict says how a second registration of a key relates to the first.
func (k KeyTerms) conflict(again KeyTerms) Code {
	switch {
	case k.Subject != again.Subject:
		return CodeKeyTaken
	case k.Revoked != nil || k.ReplacedBy != nil:
		return CodeKeyRetired
	case !slices.Equal(k.Purposes, again.Purposes) || !k.NotBefore.Equal(again.NotBefore) || !k.NotAfter.Equal(again.NotAfter):
		return CodeOtherTerms
	}
	return CodeAlreadyRegistered
}

func (d *draft) register(key ProvenKey, terms KeyTerms, by Caller) Code {
	if code := key.verify(d.head.Ledger, terms.Subject); code != OK {
		return code
	}
	if !terms.NotAfter.IsZero() && !terms.NotAfter.After(d.now) {
		return CodeValidityOver
	}
	d.addKey(key.Key, terms, by.Subject)
	return d.settleAdmins(terms)
}

// RotateKey registers a successor with the old key's subject and purposes, valid
// at once, and ends the old key after an overlap. It needs an admin of the
// member: if a key could rotate itself, so could its thief.
type RotateKey struct {
	Old pki.KeyID      `json:"old"`
	Key *pki.PublicKey `json:"key"`
	// Proof is the result of [ProvePossession] for the old key's subject.
	Proof string `json:"proof"`
	// OverlapSeconds is how long the old key stays good, if it has that long left.
	OverlapSeconds int64 `json:"overlap_seconds,omitzero"`
	// NotAfter ends the new key's validity.
	NotAfter time.Time `json:"not_after,omitzero"`
}

// Type implements [Body].
func (RotateKey) Type() string { return "rotate-key" }

func (r RotateKey) check() error {
	if limit := int64(MaxOverlap / time.Second); r.OverlapSeconds < 0 || r.OverlapSeconds > limit {
		return fmt.Errorf("the overlap must be 0 to %d seconds (366 days)", limit)
	}
	if r.Old == (pki.KeyID{}) {
		return errors.New("the old key's id is missing")
	}
	return cmp.Or(ProvenKey{r.Key, r.Proof}.check(), checkTime("not_after", r.NotAfter))
}

func (r RotateKey) apply(d *draft, by Caller) Code {
	old, code := d.administeredKey(r.Old, by)
	if code != OK {
		return code
	}
	id := r.Key.ID()
	switch _, taken := d.terms(id); {
	case old.ReplacedBy != nil:
		return CodeAlreadyRotated
	case old.Revoked != nil:
		return CodeAlreadyRevoked
	case taken:
		return CodeKeyTaken
	}
	if end := d.now.Add(time.Duration(r.OverlapSeconds) * time.Second); old.NotAfter.IsZero() || end.Before(old.NotAfter) {
		old.NotAfter = end
	}
	old.ReplacedBy = &id
	d.putKey(r.Old, old, KeyEvent{Event: "rotated", By: by.Subject})
	successor := KeyTerms{Subject: old.Subject, Purposes: old.Purposes, NotAfter: r.NotAfter.UTC(), Replaces: &r.Old}
	return d.register(ProvenKey{r.Key, r.Proof}, successor, by)
}

// administeredKey returns a key of the member that the caller is an admin of.
func (d *draft) administeredKey(id pki.KeyID, by Caller) (KeyTerms, Code) {
	key, registered := d.terms(id)
	switch {
	case !by.Admin:
		return key, CodeNotAdmin
	case !registered:
		return key, CodeUnknownKey
	}
	return key, by.administers(key.Subject)
}

// RevokeKey ends a key at once and for good. It needs an admin of the key's
// member, or the key itself. Only an admin may give CompromisedSince, or a key
// could disown all that it has signed. A revoked key can be revoked again only to
// record an earlier compromise.
type RevokeKey struct {
	Key pki.KeyID `json:"key"`
	// Reason is one line, which every node keeps for ever.
	Reason           string    `json:"reason,omitzero"`
	CompromisedSince time.Time `json:"compromised_since,omitzero"`
}

// Type implements [Body].
func (RevokeKey) Type() string { return "revoke-key" }

func (r RevokeKey) check() error {
	if r.Key == (pki.KeyID{}) {
		return errors.New("the key's id is missing")
	}
	return cmp.Or(checkText("the reason", r.Reason), checkTime("compromised_since", r.CompromisedSince))
}

func (r RevokeKey) apply(d *draft, by Caller) Code {
	key, code := d.administeredKey(r.Key, by)
	if code != OK && (r.Key != by.Key.ID() || !r.CompromisedSince.IsZero()) {
		return code
	}
	if code := d.revoke(r, by.Subject); code != OK {
		return code
	}
	return d.settleAdmins(key)
}

func (d *draft) revoke(r RevokeKey, by string) Code {
	since := r.CompromisedSince.UTC()
	if since.After(d.now.Add(MaxClockSkew)) {
		return CodeFutureCompromise
	}
	if since.After(d.now) {
		since = d.now
	}
	key, _ := d.terms(r.Key)
	event := KeyEvent{Event: "revoked", By: by, Reason: r.Reason}
	switch {
	case key.Revoked == nil:
		key.Revoked = &Revocation{Index: d.index, Time: d.now, Reason: r.Reason, CompromisedSince: since}
	case !since.IsZero() && (key.Revoked.CompromisedSince.IsZero() || since.Before(key.Revoked.CompromisedSince)):
		key.Revoked.CompromisedSince, event.Event = since, "compromise-backdated"
	default:
		return CodeAlreadyRevoked
	}
	d.putKey(r.Key, key, event)
	return OK
}
