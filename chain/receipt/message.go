package receipt

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/jcs"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A Message is what the verifier has in hand.
type Message struct {
	// Body is the message's exact bytes. They are never normalised.
	Body []byte
	// Signature is the detached JWS that came with the body, if any.
	Signature string
	// Digest is the body's SHA-256, for one who does not have the body. No
	// signature can be checked then, so at best the verdict is LoggedUnsigned.
	Digest *[32]byte
	// Topic, if it is set, is where the message arrived, in either protocol's
	// spelling. It must have been signed for that topic and logged on it.
	Topic string
	// Secrets open entries whose digest or topic is keyed.
	Secrets []entry.Secret
}

// CanonicalDigest returns what an entry's canonical digest must be to stand for m,
// or nil if none can. A signature is over exact bytes, so a signed message has none.
// A digest with no body may itself be the canonical one.
func (m Message) CanonicalDigest() *[32]byte {
	switch {
	case m.Signature != "":
		return nil
	case len(m.Body) == 0:
		return m.Digest
	}
	return jcs.Digest(m.Body)
}

// Verify judges a message by its receipt. A nil receipt gives NotLogged.
func Verify(m Message, r *Receipt, t *Trust) Verdict {
	return (&Verifier{trust: t}).Verify(m, r)
}

// Verify is like the function [Verify].
func (v *Verifier) Verify(m Message, r *Receipt) Verdict {
	o, err := v.open(r)
	if err != nil {
		return err.Verdict()
	}
	if o.entry.Kind == entry.KindAgreement {
		return judgeAgreement(m, o, v.trust.ledger)
	}
	if o.entry.Kind != entry.KindMessage {
		return OtherBytes.Verdict(fmt.Sprintf("it proves a %s entry, not a message", o.entry.Kind))
	}
	if m.Topic != "" {
		m.Topic = topic.FromWire(m.Topic)
	}
	s := sighting{opened: o, claim: o.entry.Message, ledger: v.trust.ledger}
	s.findSecret(m.Secrets)
	return s.judge(m)
}

// A sighting is a proved message entry. The ledger never saw the message, so all
// that the claim says is the observer's word until the message in hand agrees.
type sighting struct {
	opened
	claim  *entry.Message
	ledger string
	// secret is set if the claim is keyed and its secret is in hand.
	secret *entry.Secret
	// canonical is set if only the canonical digests agree.
	canonical bool
}

func (s *sighting) findSecret(secrets []entry.Secret) {
	if s.claim.Keyed == nil {
		return
	}
	for i, secret := range secrets {
		if secret.ID() == s.claim.Keyed.Secret {
			s.secret = &secrets[i]
		}
	}
}

func (s *sighting) judge(m Message) Verdict {
	digest := sha256.Sum256(m.Body)
	bodyInHand := m.Digest == nil || *m.Digest == digest
	if !bodyInHand {
		if len(m.Body) > 0 {
			return OtherBytes.Verdict("the digest that was given is not the body's")
		}
		digest = *m.Digest
	}
	if !s.isOf(digest) {
		if s.canonical = s.isAlike(m); s.canonical {
			return s.judgeUnsigned(m.Topic, "")
		}
		return s.otherBytes(m.Body, bodyInHand)
	}
	if !bodyInHand {
		return s.judgeUnsigned(m.Topic, "; no signature can be checked from a digest")
	}
	signed, err := pki.ParseMessage(m.Body, m.Signature)
	switch {
	case errors.Is(err, pki.ErrUnsigned) && s.claim.Signature != nil:
		return s.judgeUnsigned(m.Topic, "; the observer saw a detached signature, which is not in hand")
	case errors.Is(err, pki.ErrUnsigned):
		return s.judgeUnsigned(m.Topic, "")
	case err != nil:
		return s.facts().because(BadSignature, "%v", err)
	}
	return s.judgeSigned(signed, m.Topic)
}

// isOf and isOn accept a plain match whatever the claim says of secrets, and the
// claimed size is not compared at all. A lookup goes by digest, signature and
// topic, so an observer's lie about anything else must not spoil the verdict.

func (s *sighting) isOf(digest [32]byte) bool { return s.stands(s.claim.Digest, digest) }

func (s *sighting) isAlike(m Message) bool {
	if s.claim.Canonical == nil {
		return false
	}
	digest := m.CanonicalDigest()
	return digest != nil && s.stands(*s.claim.Canonical, *digest)
}

// stands reports whether a digest in the claim stands for a plain one.
func (s *sighting) stands(logged, plain [32]byte) bool {
	return logged == plain || s.secret != nil && s.claim.Keyed.Digest && logged == s.secret.Digest(plain)
}

func (s *sighting) isOn(name string) bool {
	return s.claim.Topic == name ||
		s.secret != nil && s.claim.Topic == s.secret.Topic(name, s.claim.Keyed.Levels)
}

func (s *sighting) digestConcealed() bool {
	return s.secret == nil && s.claim.Keyed != nil && s.claim.Keyed.Digest
}

func (s *sighting) topicConcealed() bool {
	return s.secret == nil && s.claim.Keyed != nil && s.claim.Keyed.Levels != 0
}

// facts returns what is proved once the digests agree.
func (s *sighting) facts() Verdict {
	return Verdict{Ledger: s.ledger, Index: s.index, Logged: s.entry.Time, Observer: s.entry.Observer, Topic: s.claim.Topic, Canonical: s.canonical}
}

func (s *sighting) needSecret(v Verdict, what string) Verdict {
	v.Secret = s.claim.Keyed.Secret
	return v.because(SecretNeeded, "the logged %s is keyed with secret %s; ask %s for it", what, v.Secret, s.entry.Observer)
}

func (s *sighting) otherBytes(body []byte, bodyInHand bool) Verdict {
	if s.digestConcealed() {
		return s.needSecret(Verdict{}, "digest")
	}
	if bodyInHand {
		for _, near := range NearMisses(body) {
			if s.isOf(sha256.Sum256(near.Body)) {
				return near.Verdict(OtherBytes)
			}
		}
	}
	return OtherBytes.Verdict("the message's digest is not the one that was logged: it was changed, or the receipt is another message's")
}

func (s *sighting) judgeUnsigned(arrivedOn, remark string) Verdict {
	v := s.facts()
	switch {
	case arrivedOn == "" && s.topicConcealed():
		v.Secret = s.claim.Keyed.Secret
		remark += fmt.Sprintf("; part of the topic is keyed with secret %s", v.Secret)
	case arrivedOn == "":
	case s.isOn(arrivedOn):
		v.Topic = arrivedOn
	case s.topicConcealed():
		return s.needSecret(v, "topic")
	default:
		return OtherBytes.Verdict(fmt.Sprintf("it records these bytes on %s, not on %s", s.claim.Topic, arrivedOn))
	}
	if s.canonical {
		return v.because(LoggedUnsigned, "%s saw the same JSON, written another way, on %s, and nothing proves who sent it%s", v.Observer, v.Topic, remark)
	}
	return v.because(LoggedUnsigned, "%s saw these bytes on %s, and nothing proves who sent them%s", v.Observer, v.Topic, remark)
}

func (s *sighting) judgeSigned(m *pki.Message, arrivedOn string) Verdict {
	v := s.facts()
	if s.key != nil && s.key.Key.ID() == m.Key {
		if err := m.Verify(s.key.Key); err != nil {
			return v.because(BadSignature, "key %s did not sign this message", m.Key)
		}
	}
	switch {
	case s.claim.Signature == nil:
		return OtherBytes.Verdict("it records these bytes without their signature")
	case *s.claim.Signature != *entry.SignatureOf(m):
		return OtherBytes.Verdict("it records these bytes with another key, run, sequence number or signature")
	case s.entry.Standing == entry.UnknownKey:
		return v.because(UnknownKey, "key %s was not registered when the message was logged", m.Key)
	case s.key == nil:
		return v.because(UnknownKey, "the receipt does not prove whose key %s is; a tlog-proof cannot, so use the JSON receipt", m.Key)
	}
	// The key is the claim's and the claim's is the message's, so it was verified above.
	v = v.WithSigner(s.key.Subject, m)
	v.Discrepancy = s.discrepancy(m)

	switch {
	case s.isOn(m.Topic):
		v.Topic = m.Topic
	case s.topicConcealed():
		return s.needSecret(v, "topic")
	default:
		return v.because(WrongTopic, "%s signed it for %s, but it was logged on %s", v.Subject, m.Topic, s.claim.Topic)
	}
	if arrivedOn != "" && arrivedOn != m.Topic {
		return v.because(WrongTopic, "%s signed it for %s, but it arrived on %s", v.Subject, m.Topic, arrivedOn)
	}
	return s.judgeStanding(v, m.Payload)
}

// discrepancy compares what both the claim and the header say of a delivery.
func (s *sighting) discrepancy(m *pki.Message) string {
	switch c := s.claim; {
	case differ(c.Agreement, m.Agreement):
		return fmt.Sprintf("it was signed under agreement %d and logged under %d", m.Agreement, c.Agreement)
	case differ(c.Number, m.Number):
		return fmt.Sprintf("it was signed as delivery %d and logged as %d", m.Number, c.Number)
	case differ(c.DataType, m.DataType):
		return fmt.Sprintf("it was signed as data of the type %q and logged as %q", m.DataType, c.DataType)
	case c.DerivedFrom != nil && m.DerivedFrom != nil && !s.digestConcealed() && !s.stands(*c.DerivedFrom, *m.DerivedFrom):
		return "it was logged as derived from another message than the one that was signed for"
	}
	return ""
}

func differ[T comparable](a, b T) bool {
	var absent T
	return a != b && a != absent && b != absent
}

func (s *sighting) judgeStanding(v Verdict, payload []byte) Verdict {
	switch code := CodeOf(s.entry.Standing); code {
	case Verified:
		v.Payload = payload
		if v.Source != "" {
			return v.because(code, "the gateway %s, not the device, vouches for this message from %s", v.Subject, v.Source)
		}
		if v.Discrepancy != "" {
			return v.because(code, "%s signed it for %s, though %s", v.Subject, v.Topic, v.Discrepancy)
		}
		return v.because(code, "%s signed it for %s", v.Subject, v.Topic)
	case NoRight:
		return v.because(code, "%s may not sign for %s", v.Subject, v.Topic)
	case NewerFormat:
		return v.because(code, "the ledger gave key %s a standing that this program does not know; upgrade it", v.Key)
	default:
		return v.because(code, "%s signed it with key %s", v.Subject, v.Key)
	}
}
