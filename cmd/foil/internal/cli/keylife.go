package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A keyChange is the result of a command that changes a key.
type keyChange struct {
	Result   string    `json:"result"`
	ID       pki.KeyID `json:"id"`
	Subject  string    `json:"subject,omitzero"`
	Replaces pki.KeyID `json:"replaces,omitzero"`
	Index    uint64    `json:"index,omitzero"`
}

func refusedWith(err error, code contracts.Code) bool {
	refusal, ok := errors.AsType[*contracts.Refusal](err)
	return ok && refusal.Code == code
}

// alreadySo reports whether a statement was refused with a code that means there
// was nothing to do. Such a refusal is always logged, so without its receipt it is
// only a node's way to keep the statement off the ledger.
func alreadySo(ack *api.Ack, err error, code contracts.Code) (bool, error) {
	switch {
	case !refusedWith(err, code):
		return false, err
	case ack == nil:
		return false, fmt.Errorf("%w: a node answered %s without proof, so the change may not have been made; use another node", api.ErrUnavailable, code)
	}
	return true, nil
}

// registeredBy returns the proved statement that comes just before a key's entry,
// or nil. For a key that was registered or rotated in, it is the one that did so.
func registeredBy(ctx context.Context, client *api.Client, key *api.KeyInfo) (contracts.Body, error) {
	proved, err := client.ReceiptAt(ctx, key.Index-1)
	if err != nil {
		return nil, err
	}
	e, err := entry.Parse(proved.Entry)
	if err != nil || e.Statement == nil {
		return nil, err
	}
	statement, err := contracts.ReadStatement(e.Statement.JWS)
	if err != nil {
		return nil, err
	}
	return statement.Body, nil
}

// hasReplaced reports whether the log proves that one key was rotated to another.
func hasReplaced(ctx context.Context, client *api.Client, successor, old pki.KeyID) bool {
	key, err := client.Key(ctx, successor)
	if err != nil {
		return false
	}
	body, err := registeredBy(ctx, client, key)
	rotation, ok := body.(contracts.RotateKey)
	return err == nil && ok && rotation.Old == old
}

// keyEndFlags end a key's validity.
type keyEndFlags struct {
	NotAfter time.Time      `xor:"end" placeholder:"TIME" help:"When the key stops being valid. The default is never."`
	ValidFor *time.Duration `xor:"end" placeholder:"DURATION" help:"The same, as a length of time such as 90d."`
}

func (f keyEndFlags) end(start time.Time) time.Time {
	if f.ValidFor == nil {
		return f.NotAfter
	}
	if start.IsZero() {
		start = time.Now()
	}
	return start.Add(*f.ValidFor).Truncate(time.Second)
}

// parsePurposes returns the purposes in the ledger's order, with its default.
func parsePurposes(typed []string) ([]contracts.Purpose, error) {
	var purposes []contracts.Purpose
	for _, word := range typed {
		p := contracts.Purpose(strings.ToLower(strings.TrimSpace(word)))
		if p != contracts.PurposeSign && p != contracts.PurposeEncrypt && p != contracts.PurposeAdmin {
			return nil, fmt.Errorf("the purpose %.40q must be sign, encrypt or admin", word)
		}
		purposes = append(purposes, p)
	}
	if len(purposes) == 0 {
		return []contracts.Purpose{contracts.PurposeSign}, nil
	}
	slices.Sort(purposes)
	return slices.Compact(purposes), nil
}

// checkFit refuses a key that cannot serve its purposes, which are fixed once it is registered.
func checkFit(key *pki.PublicKey, purposes []contracts.Purpose) error {
	if slices.Contains(purposes, contracts.PurposeEncrypt) {
		return key.CheckEncrypt()
	}
	return nil
}

type keyRegisterCmd struct {
	Subject   string      `required:"" placeholder:"SUBJECT" help:"Whom the key speaks for, as MEMBER/NAME. An admin key's subject is MEMBER."`
	Purpose   []string    `placeholder:"PURPOSE" complete:"sign,encrypt,admin" help:"Any of sign (the default), encrypt and admin."`
	NotBefore time.Time   `placeholder:"TIME" help:"When the key becomes valid. The default is at once."`
	End       keyEndFlags `embed:""`
	File      string      `arg:"" help:"The private key, which only signs a proof and stays here, or a request from \"foil key prove\"."`
}

func (*keyRegisterCmd) Help() string {
	return `Needs an admin key of the subject's member in --key. A key belongs to one subject for ever. Registering it again on the same terms changes nothing.

Example:

	foil key register --subject factory/press-7 press-7.key
	foil key register --subject factory/press-8 --not-after 2030-01-01 press-8.request`
}

func (c *keyRegisterCmd) Run(a *app) error {
	if err := topic.CheckSubject(c.Subject); err != nil {
		return fmt.Errorf("--subject: %w", err)
	}
	purposes, err := parsePurposes(c.Purpose)
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	key, err := a.readProvenKey(c.File, client.Ledger(), c.Subject)
	if err != nil {
		return err
	}
	if err := checkFit(key.Key, purposes); err != nil {
		return inFile(c.File, err)
	}
	change := keyChange{Result: "registered", ID: key.Key.ID(), Subject: c.Subject}
	ack, err := client.Submit(a.context(), contracts.RegisterKey{
		Subject: c.Subject, Key: key.Key, Proof: key.Proof, Purposes: purposes, NotBefore: c.NotBefore, NotAfter: c.End.end(c.NotBefore),
	})
	switch same, err := alreadySo(ack, err, contracts.CodeAlreadyRegistered); {
	case same:
		change.Result = "unchanged"
		return a.result(change, "key %s is already registered to %s", change.ID, c.Subject)
	case refusedWith(err, contracts.CodeOtherMember) && !strings.Contains(c.Subject, "/"):
		return fmt.Errorf("%w\na subject's name begins with its member's: MEMBER/%s", err, c.Subject)
	case err != nil:
		return err
	}
	change.Index = ack.Index
	return a.result(change, "registered key %s to %s in entry %d", change.ID, c.Subject, ack.Index)
}

type keyRotateCmd struct {
	Overlap time.Duration `default:"24h" placeholder:"DURATION" help:"How long the old key stays good."`
	End     keyEndFlags   `embed:""`
	Old     string        `arg:"" help:"The old key's file or id."`
	New     string        `arg:"" help:"The new private key, or a request from \"foil key prove\"."`
}

func (*keyRotateCmd) Help() string {
	return `Needs an admin key. The new key takes the old one's subject and purposes, and is good at once. If the old key may be in the wrong hands, revoke it as well.

Example:

	foil key rotate --overlap 7d press-7.key press-7-next.key`
}

func (c *keyRotateCmd) Run(a *app) error {
	id, _, err := a.namedKey(c.Old)
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	old, err := client.Key(a.context(), id)
	if err != nil {
		return err
	}
	key, err := a.readProvenKey(c.New, client.Ledger(), old.Subject)
	if err != nil {
		return err
	}
	change := keyChange{Result: "rotated", ID: key.Key.ID(), Subject: old.Subject, Replaces: id}
	if old.ReplacedBy != nil && *old.ReplacedBy == change.ID && hasReplaced(a.context(), client, change.ID, id) {
		change.Result = "unchanged"
		return a.result(change, "key %s has already replaced %s", change.ID, id)
	}
	if err := checkFit(key.Key, old.Purposes); err != nil {
		return inFile(c.New, err)
	}
	ack, err := client.Submit(a.context(), contracts.RotateKey{
		Old: id, Key: key.Key, Proof: key.Proof, OverlapSeconds: int64(c.Overlap / time.Second), NotAfter: c.End.end(time.Time{}),
	})
	if err != nil {
		return err
	}
	change.Index = ack.Index
	ends := ack.Logged.Add(c.Overlap)
	if !old.NotAfter.IsZero() && old.NotAfter.Before(ends) {
		ends = old.NotAfter
	}
	return a.result(change, "rotated %s to key %s in entry %d; key %s ends at %s", old.Subject, change.ID, ack.Index, id, stamp(ends))
}

type keyRevokeCmd struct {
	Reason           string    `placeholder:"TEXT" help:"Why. Every node keeps this for ever, so name no person."`
	CompromisedSince time.Time `placeholder:"TIME" help:"Since when the key may have been in the wrong hands."`
	Which            string    `arg:"" name:"key" help:"The key's file or id."`
}

func (*keyRevokeCmd) Help() string {
	return `Needs an admin key of the key's member, or the key itself; --compromised-since needs an admin key. Messages logged earlier keep their receipts; verifying them online reports --compromised-since.

Example:

	foil key revoke press-7.key
	foil key revoke --reason stolen --compromised-since 2026-03-01 kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k`
}

func (c *keyRevokeCmd) Run(a *app) error {
	id, _, err := a.namedKey(c.Which)
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	ack, err := client.Submit(a.context(), contracts.RevokeKey{Key: id, Reason: c.Reason, CompromisedSince: c.CompromisedSince})
	same, failure := alreadySo(ack, err, contracts.CodeAlreadyRevoked)
	switch {
	case same && c.CompromisedSince.IsZero():
		return a.result(keyChange{Result: "unchanged", ID: id}, "key %s is already revoked", id)
	case err != nil:
		return cmp.Or(failure, err)
	}
	return a.result(keyChange{Result: "revoked", ID: id, Index: ack.Index}, "revoked key %s in entry %d", id, ack.Index)
}
