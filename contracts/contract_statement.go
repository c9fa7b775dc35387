package contracts

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// OpenContract proposes a contract, and is its member's signature to it. It
// needs an admin of one of the parties, or its subject with [RoleDeals].
type OpenContract struct {
	// Template and TemplateHash name the template and pin its text.
	Template     string `json:"template"`
	TemplateHash Digest `json:"template_hash"`
	// Parties gives the member in each of the template's roles.
	Parties map[string]string `json:"parties"`
	// Deposits gives, by role, what a party puts in escrow by signing. It is the
	// most that the party can lose.
	Deposits map[string]Credits `json:"deposits,omitempty"`
	// Topics are the patterns within which the template may grant access. Each
	// belongs to a party, which consents by signing.
	Topics []string `json:"topics,omitempty"`
	Terms  Data     `json:"terms,omitzero"`
	// Until ends the contract whatever its template does.
	Until time.Time `json:"until"`
}

// Type implements [Body].
func (OpenContract) Type() string { return "open-contract" }

// Roles returns the parties' roles in order.
func (o OpenContract) Roles() []string { return slices.Sorted(maps.Keys(o.Parties)) }

// Hash returns what a party names when it joins: the SHA-256 of the offer's JSON,
// with its time in UTC.
func (o OpenContract) Hash() Digest {
	o.Until = o.Until.UTC()
	encoded, _ := strictjson.Marshal(o) // What passes Check can be encoded.
	return sha256.Sum256(encoded)
}

// Check reports what is wrong with the offer, whatever the ledger holds.
func (o OpenContract) Check() error { return o.check() }

func (o OpenContract) check() error {
	switch {
	case len(o.Parties) < 2:
		return errors.New("a contract needs two or more parties")
	case o.Until.IsZero():
		return errors.New("until is missing; every contract has an end, at which its escrow returns")
	}
	var members []string
	for _, role := range o.Roles() {
		if err := checkLabel("role", role); err != nil {
			return err
		}
		members = append(members, o.Parties[role])
	}
	for _, role := range slices.Sorted(maps.Keys(o.Deposits)) {
		if o.Parties[role] == "" {
			return fmt.Errorf("there is a deposit for %.80q, which is no party's role", role)
		}
		if err := checkCredits("the deposit of "+role, o.Deposits[role]); err != nil {
			return err
		}
	}
	return cmp.Or(
		checkLabel("the template's name", o.Template),
		checkSet("parties", members, MaxContractParties, topic.CheckMember),
		checkSet("topics", o.Topics, MaxContractTopics, func(pattern string) error {
			if err := checkPattern(pattern); err != nil || slices.Contains(members, topic.Owner(pattern)) {
				return err
			}
			return fmt.Errorf("topic %q belongs to none of the parties, and only its owner can share it", pattern)
		}),
		checkTime("until", o.Until),
	)
}

func (o OpenContract) apply(d *draft, by Caller) Code {
	o.Until = o.Until.UTC()
	c := Contract{
		ID: d.index, Offer: o, Hash: o.Hash(), Status: ContractProposed,
		Joined: map[string]uint64{}, Keys: map[string]pki.KeyID{}, Escrow: map[string]Credits{},
	}
	role, code := c.signatory(d.dealer(by, o.Topics))
	if code != OK {
		return code
	}
	if !o.Until.After(d.now) || o.Until.After(d.now.Add(MaxContractLife)) {
		return CodeBadContractEnd
	}
	if code := d.mayStart(o); code != OK {
		return code
	}
	// Terms that the template would refuse must not lock anyone's deposit.
	funded := c
	funded.Escrow = o.Deposits
	if _, code := d.consult(funded, eventStart, Data{}, nil); code != OK {
		return code
	}
	for _, role := range o.Roles() {
		d.put(inContractsOf(o.Parties[role])+padded(c.ID), c.ID)
	}
	return d.join(&c, role, by, "open")
}

// signatory returns the role for which the caller can bind its member.
func (c Contract) signatory(by Caller) (string, Code) {
	role, isParty := c.RoleOf(by.Member)
	switch {
	case !by.Admin:
		return "", CodeNotAdmin
	case !isParty:
		return "", CodeOutsider
	}
	return role, OK
}

func (d *draft) mayStart(o OpenContract) Code {
	t, code := d.usableTemplate(o.Template)
	if code != OK {
		return code
	}
	if t.Hash != o.TemplateHash {
		return CodeContractMismatch
	}
	for _, role := range o.Roles() {
		if code := d.checkActive(o.Parties[role]); code != OK {
			return code
		}
	}
	return OK
}

func (v View) checkActive(member string) Code {
	m, code := v.currentMember(member)
	if code == OK && m.Status != Active {
		return CodeMemberSuspended
	}
	return code
}

func (d *draft) join(c *Contract, role string, by Caller, action string) Code {
	deposit := c.Offer.Deposits[role]
	if code := d.escrow(by.Member, deposit); code != OK {
		return code
	}
	c.Joined[role], c.Keys[role], c.Escrow[role] = d.index, by.Key.ID(), deposit
	step := ContractStep{Action: action}
	if len(c.Joined) < len(c.Offer.Parties) {
		return d.advance(c, outcome{}, step, by)
	}
	c.Status, c.Started, step.Event = ContractActive, d.now, eventStart
	o, code := d.consult(*c, eventStart, Data{}, nil)
	if code != OK {
		return code
	}
	return d.advance(c, o, step, by)
}

// JoinContract is a party's signature, and puts its deposit in escrow. The last
// one starts the contract. It needs an admin, or a subject with [RoleDeals].
type JoinContract struct {
	Contract uint64 `json:"contract"`
	// Hash is [OpenContract.Hash] of the offer that the signer has read.
	Hash Digest `json:"hash"`
}

// Type implements [Body].
func (JoinContract) Type() string { return "join-contract" }

func (j JoinContract) check() error { return checkContractID(j.Contract) }

func checkContractID(id uint64) error {
	if id == 0 {
		return errors.New("the contract's number is missing")
	}
	return nil
}

func (j JoinContract) apply(d *draft, by Caller) Code {
	c, exists := d.Contract(j.Contract)
	if !exists {
		return CodeUnknownContract
	}
	role, code := c.signatory(d.dealer(by, c.Offer.Topics))
	switch {
	case code != OK:
		return code
	case c.over(d.now):
		return CodeContractOver
	case c.Joined[role] != 0:
		return CodeAlreadyJoined
	case c.Hash != j.Hash:
		return CodeContractMismatch
	case slices.ContainsFunc(slices.Collect(maps.Values(c.Keys)), d.revoked):
		// A thief's signature must not bind its member once the key is revoked.
		return CodeSignatureVoid
	}
	if code := d.mayStart(c.Offer); code != OK {
		return code
	}
	return d.join(&c, role, by, "join")
}

func (c Contract) over(now time.Time) bool { return !c.Ended.IsZero() || !now.Before(c.Offer.Until) }

// CallContract sends an event to a contract's template. It needs an admin of a
// party, or one of its subjects with [RoleContracts].
type CallContract struct {
	Contract uint64 `json:"contract"`
	Event    string `json:"event"`
	Data     Data   `json:"data,omitzero"`
	// After, unless it is zero, must be [Contract.Last]. It keeps another party's
	// event from slipping in between a dry run and the statement.
	After uint64 `json:"after,omitzero"`
}

// Type implements [Body].
func (CallContract) Type() string { return "call-contract" }

func (e CallContract) check() error {
	if e.Event == eventStart || e.Event == eventExpire {
		return fmt.Errorf("only the ledger sends the event %q", e.Event)
	}
	return cmp.Or(checkContractID(e.Contract), checkLabel("the event", e.Event))
}

func (e CallContract) apply(d *draft, by Caller) Code {
	c, exists := d.Contract(e.Contract)
	role, isParty := c.RoleOf(by.Member)
	switch {
	case !exists:
		return CodeUnknownContract
	case !isParty:
		return CodeOutsider
	case !d.delegated(by, RoleContracts):
		return CodeNeedsRole
	case c.over(d.now):
		return CodeContractOver
	case c.Status != ContractActive:
		return CodeContractNotStarted
	case e.After != 0 && e.After != c.Last:
		return CodeContractMoved
	}
	o, code := d.consult(c, e.Event, e.Data, &contractCaller{Subject: by.Subject, Member: by.Member, Role: role, Admin: by.Admin})
	if code != OK {
		return code
	}
	// A wish to close was about the contract as it then stood.
	c.Closing = nil
	return d.advance(&c, o, ContractStep{Action: "call", Event: e.Event, Data: e.Data}, by)
}

// delegated reports whether the caller is an admin, or has the role from one.
func (v View) delegated(by Caller, role string) bool {
	subject, _ := v.Subject(by.Subject)
	return by.Admin || slices.Contains(subject.Roles, role)
}

// CloseContract ends a contract and returns what is left of each deposit. No
// template can prevent it, so escrow is never stranded.
//
// Before the contract starts, an admin of any party can close it, or its subject
// with [RoleDeals]. While it runs, it closes when an admin of every party has asked.
// After its end anyone can, and the template first gets the event "expire".
type CloseContract struct {
	Contract uint64 `json:"contract"`
}

// Type implements [Body].
func (CloseContract) Type() string { return "close-contract" }

func (e CloseContract) check() error { return checkContractID(e.Contract) }

func (e CloseContract) apply(d *draft, by Caller) Code {
	c, exists := d.Contract(e.Contract)
	switch {
	case !exists:
		return CodeUnknownContract
	case !c.Ended.IsZero():
		return CodeContractOver
	}
	if c.StatusAt(d.now) == ContractExpired {
		return d.expireContract(&c, by)
	}
	if c.Status == ContractProposed {
		by = d.dealer(by)
	}
	role, code := c.signatory(by)
	switch {
	case code != OK:
		return code
	case slices.Contains(c.Closing, role):
		return CodeAlreadyClosing
	}
	c.Closing = sorted(append(c.Closing, role))
	agreed := c.Status == ContractProposed || len(c.Closing) == len(c.Offer.Parties)
	return d.advance(&c, outcome{End: agreed}, ContractStep{Action: "close"}, by)
}

// expireContract ends the contract even if its template refuses or fails.
func (d *draft) expireContract(c *Contract, by Caller) Code {
	last, step := outcome{}, ContractStep{Action: "close"}
	if c.Status == ContractActive {
		if o, code := d.consult(*c, eventExpire, Data{}, nil); code == OK {
			last, step.Event = o, eventExpire
		}
	}
	last.End = true
	return d.advance(c, last, step, by)
}
