// Package match says what an entry is about and whether a query selects it. It reads
// nothing but the entry, so a node and an offline verifier mean the same by a query.
package match

import (
	"bytes"
	"fmt"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// Batch is the kind, in [Facts], of the statement that heads an accepted batch.
const Batch = "batch"

// Logged is an encoded entry and its place. Bytes must not be changed.
type Logged struct {
	Index uint64
	Bytes []byte
}

// Facts are what an entry can be selected by. What it does not have is zero.
type Facts struct {
	Logged
	// Kind is the name of the entry's kind, or Batch.
	Kind string
	// Outcome is a message's standing, a statement's code, or permit or deny.
	Outcome string
	// Observer made a claim. Signer wrote a statement, or holds the key that a
	// message names. Subject is whom the entry is about.
	Observer, Signer, Subject string
	// Key is the signer's, or that of a key entry. About is the one that a statement
	// registers, replaces or revokes.
	Key, About pki.KeyID
	// Topic is a message's, or a decision's resource.
	Topic string
	// Agreement is the one that the entry names. Begins is the entry's own index if it
	// may have begun one, as an answer to an open offer does.
	Agreement, Begins uint64
	// Provider and Consumer are those of an agreement entry.
	Provider, Consumer string

	// Type and Body are a statement's.
	Type string
	Body contracts.Body
	// message is nil for any other kind.
	message entry.Encoded
}

// Read returns the facts of an entry that the ledger has accepted. Holder gives the
// subject of a registered key.
func Read(l Logged, holder func(pki.KeyID) (string, error)) (f Facts, err error) {
	f.Logged = l
	if observer, standing, claim := entry.Observed(l.Bytes); claim != nil {
		f.readClaim(observer, standing, claim)
		// A key that was registered later gives its holder no part in the entry.
		if standing != entry.Unsigned && standing != entry.UnknownKey {
			f.Signer, err = holder(f.Key)
		}
		return f, err
	}
	e, err := entry.Parse(l.Bytes)
	if err == nil {
		err = f.readEntry(e)
	}
	if err != nil {
		return f, fmt.Errorf("entry %d: %w", l.Index, err)
	}
	return f, nil
}

func (f *Facts) readClaim(observer []byte, standing entry.Standing, claim entry.Encoded) {
	f.Kind, f.Observer = claim.Kind().String(), string(observer)
	switch claim.Kind() {
	case entry.KindMessage:
		f.message, f.Outcome, f.Topic = claim, standing.String(), string(claim.Topic())
		f.Key, _ = claim.Key()
		f.Agreement, _, _ = claim.Delivery()
	case entry.KindDecision:
		d := claim.Decided()
		f.Outcome, f.Subject, f.Topic, f.Agreement = "deny", string(d.Subject), string(d.Resource), d.Agreement
		if d.Permit {
			f.Outcome = "permit"
		}
	}
}

func (f *Facts) readEntry(e *entry.Entry) error {
	f.Kind = e.Kind.String()
	switch e.Kind {
	case entry.KindKey:
		f.Subject, f.Key = e.Key.Subject, e.Key.Key.ID()
	case entry.KindAgreement:
		f.Agreement, f.Provider, f.Consumer = e.Agreement.ID, e.Agreement.Provider, e.Agreement.Consumer
	case entry.KindStatement:
		said, err := contracts.ReadStatement(e.Statement.JWS)
		if err != nil {
			return err
		}
		outcome := contracts.Code(e.Statement.Outcome)
		f.Outcome, f.Signer, f.Key = outcome.String(), e.Statement.Subject, said.Key
		f.readBody(said.Body, outcome == contracts.OK)
	}
	return nil
}

func (f *Facts) readBody(body contracts.Body, accepted bool) {
	f.Type, f.Body = body.Type(), body
	f.Agreement, _ = contracts.AgreementOf(body)
	switch b := body.(type) {
	case contracts.LogBatch:
		if accepted {
			f.Kind = Batch
		}
	case contracts.RegisterKey:
		f.Subject, f.About = b.Subject, b.Key.ID()
	case contracts.RotateKey:
		f.About = b.Old
	case contracts.RevokeKey:
		f.About = b.Key
	case contracts.SetSubject:
		f.Subject = b.Subject
	case contracts.IssueKey:
		f.Subject, f.About, f.Agreement = b.Subject, b.Key, b.Agreement
	case contracts.PublishDataKey:
		f.Agreement = b.Agreement
	case contracts.TurnEpoch:
		f.Agreement = b.Agreement
	case contracts.Offer:
		if accepted {
			f.Agreement = f.Index
		}
	case contracts.Accept, contracts.Counter:
		if accepted {
			f.Begins = f.Index
		}
	}
}

// Members returns the members that have a part in the entry, among empty names.
func (f *Facts) Members() [6]string {
	return [...]string{topic.Owner(f.Observer), topic.Owner(f.Signer), topic.Owner(f.Subject), topic.Owner(f.Topic), f.Provider, f.Consumer}
}

// HasDigest reports whether a message claim has the digest, as that of its bytes or
// of their canonical form.
func HasDigest(message entry.Encoded, digest *[32]byte) bool {
	return message.Digest() == *digest || bytes.Equal(message.Canonical(), digest[:])
}
