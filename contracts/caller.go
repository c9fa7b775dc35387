package contracts

import (
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// The roles that mean something to the ledger. See [Caller] for who must give them.
const (
	// RoleAuditor lets a member read everything.
	RoleAuditor = "auditor"
	// RoleBroker lets a member read what it needs to guard a shared broker.
	RoleBroker = "broker"
	// RoleSealing lets a subject run its member's sealing authority.
	RoleSealing = "sealing"
)

// A Caller is who a key speaks for, and with what authority.
type Caller struct {
	Key             *pki.PublicKey
	Subject, Member string
	// Admin and Signs are set if the key has the purpose admin or sign.
	Admin, Signs bool
	// Auditor is set if the consortium has certified the member as an auditor,
	// and the key is an admin's or the member has given its subject that role.
	Auditor bool
	// Broker is the same for the role broker.
	Broker bool
	// Seals is set for an admin, and for a subject that its member has given the role sealing.
	Seals bool
	// Scope limits the subject's topics, unless it is empty.
	Scope []string
}

// Caller returns who the key speaks for now, or a [*Refusal] if it speaks for
// nobody. It is for the caller to check a signature against the result's Key.
func (v View) Caller(id pki.KeyID, now time.Time) (Caller, error) {
	key, public, err := v.signer(id)
	if err != nil {
		return Caller{}, err
	}
	return v.caller(key, public, now)
}

func (v View) signer(id pki.KeyID) (KeyTerms, *pki.PublicKey, error) {
	key, registered := v.terms(id)
	public, known := v.PublicKey(id)
	if !registered || !known {
		return KeyTerms{}, nil, refusef(CodeUnknownSigner, "key %s is not registered on this ledger; ask an admin of your member to register it", id)
	}
	return key, public, nil
}

func (v View) caller(key KeyTerms, public *pki.PublicKey, now time.Time) (Caller, error) {
	member, _ := v.Member(topic.Owner(key.Subject))
	if code := key.mayCall(member.Status, now); code != OK {
		return Caller{}, refusef(code, "key %s of %s: %s", public.ID(), key.Subject, code.Explain())
	}
	subject, _ := v.Subject(key.Subject)
	admin := key.Has(PurposeAdmin)
	certified := func(role string) bool {
		return slices.Contains(member.Roles, role) && (admin || slices.Contains(subject.Roles, role))
	}
	return Caller{
		Key: public, Subject: key.Subject, Member: member.Name,
		Admin: admin, Signs: key.Has(PurposeSign),
		Auditor: certified(RoleAuditor), Broker: certified(RoleBroker),
		Seals: admin || slices.Contains(subject.Roles, RoleSealing),
		Scope: subject.Scope,
	}, nil
}

func (k KeyTerms) mayCall(member Status, now time.Time) Code {
	switch validity := k.validity(now); {
	case validity == entry.Revoked:
		return CodeSignerRevoked
	case validity == entry.Expired:
		return CodeSignerExpired
	case validity != entry.Good:
		return CodeSignerNotYet
	case !k.Has(PurposeSign) && !k.Has(PurposeAdmin):
		return CodeSignerCannot
	case member == Suspended:
		return CodeSignerSuspended
	case member != Active:
		return CodeSignerRemoved
	}
	return OK
}

// administers returns OK if the caller is an admin of the subject's member.
func (c Caller) administers(subject string) Code {
	switch {
	case !c.Admin:
		return CodeNotAdmin
	case c.Member != topic.Owner(subject):
		return CodeOtherMember
	}
	return OK
}
