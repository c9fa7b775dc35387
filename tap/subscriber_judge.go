package tap

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/keycache"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/internal/replay"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// answerTimeout is how long past its deadline a request may take to come back.
const answerTimeout = 5 * time.Second

// judge also returns what to call, unless it is nil, once the message has been handled.
// Only a message that verified is remembered, so a forgery cannot use up a number.
func (s *Subscriber) judge(ctx context.Context, in *link.Incoming) (d *Delivery, remember func() error, err error) {
	d = &Delivery{Topic: in.Topic, Body: in.Body, Signature: in.Signature, Redelivered: in.Redelivered, Retained: in.Retained}
	if !s.judgeArrival(ctx, d, in) {
		return d, nil, nil
	}
	m, malformed := pki.ParseMessage(in.Body, in.Signature)
	switch unsigned := errors.Is(malformed, pki.ErrUnsigned); {
	case unsigned && s.config.AcceptUnsigned && !d.Relayed:
		err = s.judgeReceipt(ctx, d, s.deadline(in))
	case unsigned:
		d.conclude(Unsigned, "unsigned: nothing shows who sent it")
	case malformed != nil:
		d.adopt(receipt.BadSignature.Verdict(malformed.Error()))
	default:
		err = s.judgeSigned(ctx, d, m, in)
	}
	if d.OK() && d.Verdict.Sealed != "" {
		s.unseal(ctx, d, s.deadline(in))
	}
	switch {
	case !d.OK():
	case d.Relayed && m.Number != 0:
		remember = s.judgeNumber(d, m)
	default:
		remember = s.judgeNovelty(d, m)
	}
	return d, remember, err
}

// deadline counts from arrival, which keeps the waits of a backlog from adding up.
func (s *Subscriber) deadline(in *link.Incoming) time.Time { return in.Arrived.Add(s.config.Wait) }

func (s *Subscriber) judgeSigned(ctx context.Context, d *Delivery, m *pki.Message, in *link.Incoming) error {
	if how := s.misplaced(d, m); how != "" {
		d.adopt(receipt.WrongTopic.Verdict(how))
		return nil
	}
	// An id is its key's hash, so even an old record exposes a forgery, at once.
	cached, deadline := s.keys.Cached(m.Key), s.deadline(in)
	if cached != nil && !checkSignature(d, m, cached) {
		return nil
	}
	key := s.currentKey(ctx, d, m.Key, cached, deadline)
	if key == nil || cached == nil && !checkSignature(d, m, key) {
		return nil
	}
	now := later(time.Now(), d.KeysAsOf)
	standing := key.Standing(m.Topic, now)
	claimsRight := standing == entry.NoRight && m.Agreement != 0 && inScope(key, m.Topic)
	switch present := presentVerdict(m, key, standing); {
	case d.Relayed && key.Member != s.feed.provider:
		v := receipt.NoRight.Verdict(fmt.Sprintf("%s signed it, but only %s delivers under agreement %d", key.Subject, s.feed.provider, s.feed.id))
		d.adopt(v.WithSigner(key.Subject, m))
	case s.config.Level == LevelSignature && claimsRight:
		s.judgeRight(ctx, d, m, key, in, now)
	case s.config.Level == LevelSignature:
		d.adopt(present)
	case standing == entry.Good || claimsRight:
		return s.judgeReceipt(ctx, d, deadline)
	default:
		// A key that is no longer good may have been when the message was logged.
		// But it cannot be logged as good from now on, so there is nothing to wait for.
		if err := s.judgeReceipt(ctx, d, time.Now()); err != nil {
			return err
		}
		if d.Outcome == NotLoggedYet {
			d.adopt(present)
		}
	}
	return nil
}

func checkSignature(d *Delivery, m *pki.Message, key *api.KeyInfo) bool {
	if m.Verify(key.Public) != nil {
		d.adopt(receipt.BadSignature.Verdict(fmt.Sprintf("key %s did not sign this message", m.Key)))
		return false
	}
	return true
}

// currentKey returns the ledger's present word on a key, or concludes d and returns nil.
func (s *Subscriber) currentKey(ctx context.Context, d *Delivery, id pki.KeyID, cached *api.KeyInfo, deadline time.Time) *api.KeyInfo {
	contact := s.keys.Contact()
	if contact.Lost != nil {
		if cached != nil && s.config.Level == LevelSignature && time.Since(contact.LostAt) < s.config.Grace {
			d.KeysAsOf, d.Stale = contact.AsOf, true
			return cached
		}
		waiting, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		contact = s.keys.Await(waiting)
	}
	if d.KeysAsOf = contact.AsOf; contact.Lost != nil {
		d.Stale = true
		d.conclude(LedgerUnreachable, fmt.Sprintf("ledger unreachable: revocations are not arriving: %v", contact.Lost))
		return nil
	}
	key, err := s.keys.Key(ctx, id, deadline)
	switch {
	case errors.Is(err, api.ErrNotFound):
		d.adopt(receipt.UnknownKey.Verdict(fmt.Sprintf("key %s is not registered", id)))
	case errors.Is(err, keycache.ErrThrottled):
		d.conclude(Throttled, fmt.Sprintf("throttled: %v", err))
	case err != nil:
		d.conclude(LedgerUnreachable, fmt.Sprintf("ledger unreachable: %v", err))
	}
	return key
}

var standingWords = map[entry.Standing]string{
	entry.Revoked:      "key revoked",
	entry.Expired:      "key expired",
	entry.NotYetValid:  "key not yet valid",
	entry.Suspended:    "member suspended",
	entry.WrongPurpose: receipt.KeyWrongPurpose.Words(),
	entry.NoRight:      receipt.NoRight.Words(),
}

// presentVerdict judges a sound signature by its key's standing now. Unlike a
// receipt's verdict, it says nothing of logging.
func presentVerdict(m *pki.Message, key *api.KeyInfo, standing entry.Standing) receipt.Verdict {
	v := receipt.Verdict{Code: receipt.CodeOf(standing), Topic: m.Topic}.WithSigner(key.Subject, m)
	switch words, known := standingWords[standing]; {
	case standing == entry.Good && m.Source != "":
		v.Payload = m.Payload
		v.Reason = fmt.Sprintf("verified: the gateway %s, not the device, vouches for this message from %s", v.Subject, m.Source)
	case standing == entry.Good:
		v.Payload = m.Payload
		v.Reason = fmt.Sprintf("verified: %s signed it for %s", v.Subject, m.Topic)
	case known:
		v.Reason = fmt.Sprintf("%s: %s signed it for %s with key %s", words, v.Subject, m.Topic, m.Key)
	default:
		return receipt.NewerFormat.Verdict(fmt.Sprintf("the ledger gives key %s the standing %s", m.Key, standing))
	}
	return v
}

// judgeReceipt fails only if the subscriber's own secrets cannot be read.
func (s *Subscriber) judgeReceipt(ctx context.Context, d *Delivery, deadline time.Time) error {
	return persevere(ctx, deadline, func(ctx context.Context) (again bool, err error) {
		err = s.askForReceipt(ctx, d, time.Until(deadline))
		return err == nil && d.Outcome.Undecided(), err
	})
}

func (s *Subscriber) askForReceipt(ctx context.Context, d *Delivery, wait time.Duration) error {
	options := []api.LookupOption{api.Wait(wait)}
	switch how, err := s.config.Secrets.Concealment(d.Topic); {
	case errors.Is(err, privacy.ErrNoSecret):
		d.adopt(receipt.NotLogged.Verdict("the keyring has no secret for this topic, so no observer that shares it has seen the message"))
		return nil
	case err != nil:
		return err
	case how != nil:
		options = append(options, api.Concealed(*how))
	}
	secrets, err := s.config.Secrets.For(d.Topic)
	if err != nil {
		return err
	}
	m := receipt.Message{Body: d.Body, Signature: d.Signature, Topic: d.Topic, Secrets: secrets}
	verdict, proof, err := s.config.Ledger.Check(ctx, m, options...)
	if err != nil {
		d.Verdict = receipt.Verdict{}
		d.conclude(LedgerUnreachable, fmt.Sprintf("ledger unreachable: %v", err))
		return nil
	}
	switch verdict.Code {
	case receipt.WrongTopic, receipt.OtherBytes, receipt.SecretNeeded:
		// The message did arrive where it should. That some observer put it
		// elsewhere must not make it a forgery, or any member could.
		verdict, proof = receipt.NotLogged.Verdict("the only sighting so far does not fit: "+verdict.Reason), nil
	}
	d.Receipt = proof
	d.adopt(verdict)
	return nil
}

// judgeNovelty turns a genuine message that is not new into a Duplicate. For an
// unsigned one, m is nil and there is only the broker's word.
func (s *Subscriber) judgeNovelty(d *Delivery, m *pki.Message) (remember func() error) {
	finding := replay.New
	if m != nil {
		mark := replay.MarkOf(m)
		finding, d.Skipped = s.guard.Check(mark)
		remember = func() error { return s.guard.Record(mark) }
	}
	switch {
	case finding == replay.Seen:
		d.duplicate("message %d of %s's run %s was handed over before", m.Seq, d.Verdict.Subject, m.Run)
	case finding == replay.Forgotten:
		d.duplicate("message %d of %s's run %s is too late to be told from a replay", m.Seq, d.Verdict.Subject, m.Run)
	case s.doubt(d, m, m != nil && s.guard.Durable()) && d.Retained:
		return nil // A session may yet deliver the original.
	}
	return remember
}

// judgeNumber is judgeNovelty for a relay's delivery. Its number is what is billed,
// so that tells whether it is the same, in whatever run it was signed. To remember
// a number is also to sign for it, so a delivery in doubt is not remembered.
func (s *Subscriber) judgeNumber(d *Delivery, m *pki.Message) (remember func() error) {
	f := s.feed
	handled, skipped := f.tally.Check(m.Number)
	if handled || d.Redelivered && f.signedFor.Has(m.Number) {
		d.duplicate("delivery %d under agreement %d was handed over before", m.Number, f.id)
		return nil
	}
	if d.Skipped = skipped; s.doubt(d, m, s.guard.Durable() || !s.config.NoAcknowledge) {
		return nil
	}
	return func() error { return f.tally.Record(m.Number) }
}

// doubt makes a Duplicate of a message that is not remembered but may not be new,
// given whether there is a record of those handled before this run.
func (s *Subscriber) doubt(d *Delivery, m *pki.Message, onRecord bool) bool {
	switch {
	case d.Retained:
		d.duplicate("the broker retained it from before the subscription")
	case m != nil && s.config.MaxAge > 0 && time.Since(m.Time) > s.config.MaxAge:
		d.duplicate("it was signed at %s, too long ago to be told from a replay", m.Time.Format(time.RFC3339))
	case d.Redelivered && !onRecord:
		d.duplicate("the broker has delivered it before, and there is no record of whether it was handled")
	}
	return d.Outcome == Duplicate
}

func (d *Delivery) duplicate(format string, args ...any) {
	d.conclude(Duplicate, "duplicate: "+fmt.Sprintf(format, args...))
}
