package contracts

import (
	"cmp"
	"crypto/sha256"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// Limits of sealing. The ledger reads none of the key material, and each of these
// leaves it room in one statement.
const (
	// MaxWrapped bounds public parameters and a wrapped data key, in bytes.
	MaxWrapped = 17 << 10
	// MaxSealedKey bounds the JWE that carries an attribute key, in bytes.
	MaxSealedKey = 23 << 10
	// MaxIssuedAttributes bounds the attributes of an issued key, and
	// MaxIssuedAttribute the bytes of each.
	MaxIssuedAttributes = 64
	MaxIssuedAttribute  = 512
)

func checkOpaque(what string, size, limit int) error {
	return faultIf(size == 0 || size > limit, "%s must have 1 to %d bytes, not %d", what, limit, size)
}

func checkEpoch(s SealScope, epoch uint64) error {
	return cmp.Or(s.Check(), faultIf(epoch == 0, "the epoch is missing; the first is 1"))
}

// sealsFor returns OK if the member may seal for the scope. An agreement that has
// ended still counts, since that is when its epoch turns.
func (v View) sealsFor(member string, s SealScope) Code {
	if s.Agreement == 0 {
		return OK
	}
	switch a, exists := load[Agreement](v, atAgreement(s.Agreement)); {
	case !exists:
		return CodeUnknownAgreement
	case !a.Party(member):
		return CodeNotParty
	case a.Version == 0:
		return CodeNotSigned
	}
	return OK
}

// governs returns OK if the caller speaks for its member's authority on the scope.
func (v View) governs(by Caller, s SealScope) Code {
	if !by.Seals {
		return CodeNotAuthority
	}
	return v.sealsFor(by.Member, s)
}

// PublishAuthority publishes the public parameters under which the signer's member
// seals from now on. It needs an admin, or a subject with the role [RoleSealing].
type PublishAuthority struct {
	Parameters []byte `json:"parameters"`
}

// Type implements [Body].
func (PublishAuthority) Type() string { return "publish-authority" }

func (p PublishAuthority) check() error {
	return checkOpaque("the parameters", len(p.Parameters), MaxWrapped)
}

func (p PublishAuthority) apply(d *draft, by Caller) Code {
	if !by.Seals {
		return CodeNotAuthority
	}
	next := Authority{Hash: sha256.Sum256(p.Parameters), Index: d.index, Time: d.now}
	if was, _ := d.Authority(by.Member); was.Hash == next.Hash {
		return CodeNoChange
	}
	d.put(atAuthority(by.Member), next)
	d.put(inAuthorities(by.Member)+padded(d.index), next)
	return OK
}

// PublishDataKey publishes a wrapped data key, to which sealed messages then refer
// by its id. Any subject may, for its own member.
type PublishDataKey struct {
	ID DataKeyID `json:"id"`
	SealScope
	// Epoch must be the present one, so a sealer that missed a turn learns of it here.
	Epoch   uint64 `json:"epoch"`
	Wrapped []byte `json:"wrapped"`
}

// Type implements [Body].
func (PublishDataKey) Type() string { return "publish-data-key" }

func (p PublishDataKey) check() error {
	return cmp.Or(faultIf(p.ID == DataKeyID{}, "the data key's id is missing"),
		checkEpoch(p.SealScope, p.Epoch), checkOpaque("the wrapped key", len(p.Wrapped), MaxWrapped))
}

func (p PublishDataKey) apply(d *draft, by Caller) Code {
	switch code := d.sealsFor(by.Member, p.SealScope); {
	case code != OK:
		return code
	case d.Get(atAuthority(by.Member)) == nil:
		return CodeNoAuthority
	case d.Get(atDataKey(by.Member, p.ID)) != nil:
		return CodeDataKeyExists
	case p.Epoch != d.Epoch(by.Member, p.SealScope).Number:
		return CodeWrongEpoch
	}
	d.put(atDataKey(by.Member, p.ID), DataKey{SealScope: p.SealScope, Epoch: p.Epoch, Index: d.index})
	return OK
}

// IssueKey delivers an attribute key, and is the record of its issue. It needs the
// same authority as [PublishAuthority].
type IssueKey struct {
	Subject string `json:"subject"`
	// Key is the subject's, good now, and has the purpose encrypt.
	Key pki.KeyID `json:"key"`
	SealScope
	// Epoch is the present one or the next, so that holders have their keys before a turn.
	Epoch uint64 `json:"epoch"`
	// Attributes are what the issuer says that it put into the key, each as name=value.
	Attributes []string `json:"attributes,omitempty"`
	// Sealed is the attribute key, as a compact JWE to Key.
	Sealed string `json:"sealed"`
}

// Type implements [Body].
func (IssueKey) Type() string { return "issue-key" }

// jweSyntax keeps a key that was never encrypted out of the log.
var jweSyntax = regexp.MustCompile(`^[\w-]+\.[\w-]*(\.[\w-]+){3}$`)

func (k IssueKey) check() error {
	return cmp.Or(
		topic.CheckSubject(k.Subject),
		faultIf(k.Key == pki.KeyID{}, "the recipient's key is missing"),
		checkEpoch(k.SealScope, k.Epoch),
		checkSet("attributes", k.Attributes, MaxIssuedAttributes, func(a string) error {
			return faultIf(a == "" || len(a) > MaxIssuedAttribute || !utf8.ValidString(a) || strings.ContainsFunc(a, isControl),
				"attribute %.80q must be one line of 1 to %d bytes", a, MaxIssuedAttribute)
		}),
		checkOpaque("the sealed key", len(k.Sealed), MaxSealedKey),
		faultIf(!jweSyntax.MatchString(k.Sealed), "the sealed key must be a compact JWE"),
	)
}

func (k IssueKey) apply(d *draft, by Caller) Code {
	if code := d.governs(by, k.SealScope); code != OK {
		return code
	}
	key, registered := d.terms(k.Key)
	holder, _ := d.Member(topic.Owner(k.Subject))
	switch present := d.Epoch(by.Member, k.SealScope).Number; {
	case d.Get(atAuthority(by.Member)) == nil:
		return CodeNoAuthority
	case k.Epoch != present && k.Epoch != present+1:
		return CodeWrongEpoch
	case !registered:
		return CodeUnknownKey
	case key.Subject != k.Subject || !key.Has(PurposeEncrypt) || key.validity(d.now) != entry.Good || holder.Status != Active:
		return CodeBadRecipient
	}
	d.put(inIssued(by.Member, k.SealScope, k.Epoch)+k.Key.String(),
		IssuedKey{Subject: k.Subject, Key: k.Key, Attributes: k.Attributes, Index: d.index, Time: d.now})
	return OK
}

// TurnEpoch raises a scope's epoch, so that keys issued for earlier ones open
// nothing new. It needs the same authority as [PublishAuthority].
type TurnEpoch struct {
	SealScope
	// Epoch is one more than the present one. So of two who turn at once only one
	// succeeds, and a stolen key cannot use the numbers up.
	Epoch uint64 `json:"epoch"`
	// Reason is one line, which every node keeps for ever: name no person in it.
	Reason string `json:"reason,omitzero"`
}

// Type implements [Body].
func (TurnEpoch) Type() string { return "turn-epoch" }

func (t TurnEpoch) check() error {
	return cmp.Or(checkEpoch(t.SealScope, t.Epoch), checkText("the reason", t.Reason))
}

func (t TurnEpoch) apply(d *draft, by Caller) Code {
	if code := d.governs(by, t.SealScope); code != OK {
		return code
	}
	if t.Epoch != d.Epoch(by.Member, t.SealScope).Number+1 {
		return CodeWrongEpoch
	}
	d.put(atEpoch(by.Member, t.SealScope), Epoch{Number: t.Epoch, Reason: t.Reason, Index: d.index, Time: d.now})
	return OK
}
