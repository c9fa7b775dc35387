package contracts

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

// A Body is what a statement asks for. The set of bodies is closed: see [Types].
type Body interface {
	// Type returns the statement's "type" claim.
	Type() string
	// check reports what is wrong with the body, whatever the state.
	check() error
	// apply checks the caller's authority and then makes the change.
	apply(d *draft, by Caller) Code
}

// bodies lists every type of statement.
var bodies = []bodyType{
	typeOf[RegisterKey](),
	typeOf[RotateKey](),
	typeOf[RevokeKey](),
	typeOf[SetSubject](),
	typeOf[LogBatch](),
	typeOf[Erase](),
	typeOf[Propose](),
	typeOf[Vote](),
	typeOf[Offer](),
	typeOf[Counter](),
	typeOf[Accept](),
	typeOf[Reject](),
	typeOf[Withdraw](),
	typeOf[Amend](),
	typeOf[Suspend](),
	typeOf[Resume](),
	typeOf[Terminate](),
	typeOf[TopUp](),
	typeOf[Acknowledge](),
	typeOf[OpenDispute](),
	typeOf[ResolveDispute](),
	typeOf[Close](),

	typeOf[OpenContract](),
	typeOf[JoinContract](),
	typeOf[CallContract](),
	typeOf[CloseContract](),
	typeOf[Rate](),
	typeOf[RegisterAsset](),
	typeOf[RecordAsset](),
	typeOf[ReleaseAsset](),
	typeOf[ReceiveAsset](),
	typeOf[CancelRelease](),
	typeOf[RetireAsset](),

	typeOf[PublishPolicy](),
	typeOf[PinContext](),
	typeOf[PublishAuthority](),
	typeOf[PublishDataKey](),
	typeOf[IssueKey](),
	typeOf[TurnEpoch](),

	typeOf[PublishListing](),
	typeOf[WithdrawListing](),
	typeOf[SetMarket](),
	typeOf[SetParticipant](),
	typeOf[RelateTerms](),
}

type bodyType struct {
	name   string
	decode func([]byte) (Body, error)
}

func typeOf[B Body]() bodyType {
	var zero B
	return bodyType{zero.Type(), func(data []byte) (Body, error) {
		var body B
		if err := strictjson.Unmarshal(data, &body); err != nil {
			return nil, err
		}
		return body, body.check()
	}}
}

// Types returns the names of all statement types.
func Types() []string {
	var names []string
	for _, b := range bodies {
		names = append(names, b.name)
	}
	return names
}

// A Statement is a request to one ledger, by the holder of one key.
type Statement struct {
	// Key is the key that the statement names as its signer. [Statement.Sign]
	// ignores it.
	Key    pki.KeyID
	Ledger string
	// ID is unique among the statements of the signer's subject.
	ID      string
	Expires time.Time
	// Body is a value, not a pointer, in a statement that was read.
	Body Body
}

// claims is a statement's JWT payload.
type claims struct {
	Audience audience `json:"aud"`
	ID       string   `json:"jti"`
	Expires  int64    `json:"exp"`
	// IssuedAt means nothing here, but many JWT libraries add it unasked.
	IssuedAt int64          `json:"iat,omitzero"`
	Type     string         `json:"type"`
	Body     jsontext.Value `json:"body"`
}

// audience is one ledger's name, which some JWT libraries put into a list.
type audience string

func (a *audience) UnmarshalJSON(data []byte) error {
	if jsontext.Value(data).Kind() != '[' {
		return strictjson.Unmarshal(data, (*string)(a))
	}
	var list []string
	if err := strictjson.Unmarshal(data, &list); err != nil || len(list) != 1 {
		return errors.New("aud must name exactly one ledger")
	}
	*a = audience(list[0])
	return nil
}

// Sign returns a statement with a random id, as a compact JWS. It must reach
// the ledger before it expires, and at most [MaxLifetime] before.
func Sign(s *pki.Signer, ledger string, body Body, expires time.Time) (string, error) {
	return Statement{Ledger: ledger, ID: rand.Text(), Expires: expires, Body: body}.Sign(s)
}

// Sign returns the statement as a compact JWS, or the [*Refusal] that any
// ledger would answer to its shape.
func (s Statement) Sign(signer *pki.Signer) (string, error) {
	if s.Body == nil {
		return "", refusef(CodeMalformed, "the statement has no body")
	}
	c := claims{Audience: audience(s.Ledger), ID: s.ID, Expires: s.Expires.Unix(), Type: s.Body.Type()}
	if err := cmp.Or(c.check(), s.Body.check()); err != nil {
		return "", refusef(CodeMalformed, "%s: %v", c.Type, err)
	}
	var err error
	if c.Body, err = strictjson.Marshal(s.Body); err != nil {
		return "", err
	}
	payload, err := strictjson.Marshal(c)
	if err != nil {
		return "", err
	}
	compact, err := signer.SignToken(pki.TypeStatement, payload)
	if err != nil {
		return "", err
	}
	if err := checkStatementSize(compact); err != nil {
		return "", err
	}
	return compact, nil
}

// ReadStatement checks a statement's shape and returns what it says. It does
// not check the signature, so it is for statements that a log is proved to hold.
func ReadStatement(compact string) (*Statement, error) {
	s, err := parseStatement(compact)
	if err != nil {
		return nil, err
	}
	return &s.Statement, nil
}

// signed is a well-formed statement whose signature is still to be checked.
type signed struct {
	Statement
	compact string
	token   *pki.Token
	// content tells a repeat from the reuse of an id. It leaves out the expiry
	// and the key, so that a statement can be signed afresh and still count once.
	content Digest
}

func parseStatement(compact string) (*signed, error) {
	if err := checkStatementSize(compact); err != nil {
		return nil, err
	}
	token, err := pki.ParseToken(compact, pki.TypeStatement)
	if err != nil {
		return nil, refusef(CodeMalformed, "the statement: %v", err)
	}
	var c claims
	if err := strictjson.Unmarshal(token.Payload, &c); err != nil {
		return nil, refusef(CodeMalformed, "the statement's claims: %v", err)
	}
	if err := c.check(); err != nil {
		return nil, refusef(CodeMalformed, "the statement's claims: %v", err)
	}
	body, err := c.body()
	if err != nil {
		return nil, err
	}
	return &signed{
		Statement: Statement{Key: token.Key, Ledger: string(c.Audience), ID: c.ID, Expires: time.Unix(c.Expires, 0).UTC(), Body: body},
		compact:   compact,
		token:     token,
		content:   sha256.Sum256(fmt.Appendf(nil, "%s\n%s", c.Type, []byte(c.Body))),
	}, nil
}

func checkStatementSize(compact string) error {
	if len(compact) > MaxStatement {
		return refusef(CodeTooLarge, "the statement has %d bytes; the limit is %d", len(compact), MaxStatement)
	}
	return nil
}

func (c claims) check() error {
	const year10000 = 253402300800
	switch {
	case c.Audience == "":
		return errors.New("aud must name the ledger")
	case c.Expires <= 0 || c.Expires >= year10000:
		return errors.New("exp must be a time in whole seconds since 1970")
	}
	return checkID("jti", c.ID)
}

func (c claims) body() (Body, error) {
	for _, b := range bodies {
		if b.name != c.Type {
			continue
		}
		if c.Body.Kind() != '{' {
			return nil, refusef(CodeMalformed, "%s: the body must be a JSON object", c.Type)
		}
		body, err := b.decode(c.Body)
		if err != nil {
			return nil, refusef(CodeMalformed, "%s: %v", c.Type, err)
		}
		return body, nil
	}
	return nil, refusef(CodeUnknownType, "there is no statement type %.80q; the types are %s", c.Type, strings.Join(Types(), ", "))
}
