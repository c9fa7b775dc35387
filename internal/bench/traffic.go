// Package bench measures a ledger through its API, as a tap would load it.
//
// An entry counts once a quorum checkpoint covers it and the client has checked
// that. By then it is durable and indexed. A run ends by finding a sample of its
// messages by digest and verifying their receipts.
package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

// The variety of the traffic.
const (
	topicCount  = 1000
	signerCount = 100
	bodySize    = 200
)

// Traffic is messages from a member's devices, on 1,000 topics of about 60
// characters. It is safe for concurrent use.
type Traffic struct {
	topics  []string
	signers []*pki.Signer // nil if the messages are unsigned
}

// NewTraffic returns traffic in a member's namespace. If signed, it comes from 100
// new keys, which [Traffic.Register] must put on the ledger.
func NewTraffic(member string, signed bool) (*Traffic, error) {
	t := new(Traffic)
	for range topicCount {
		t.topics = append(t.topics, fmt.Sprintf("%s/bench/BMS/%s/OGC/Datastreams/ds_%s/Observations", member, rand.Text()[:6], rand.Text()[:4]))
	}
	for signed && len(t.signers) < signerCount {
		key, err := pki.GenerateKey("EdDSA")
		if err != nil {
			return nil, err
		}
		signer, err := pki.NewSigner(key)
		if err != nil {
			return nil, err
		}
		t.signers = append(t.signers, signer)
	}
	return t, nil
}

// Register registers the signers' keys through an admin of the member.
func (t *Traffic) Register(ctx context.Context, admin *api.Client, member string) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(25)
	for i, signer := range t.signers {
		g.Go(func() error {
			_, err := admin.RegisterKey(ctx, fmt.Sprintf("%s/bench-%d", member, i), signer)
			return err
		})
	}
	return g.Wait()
}

// A Source makes claims of the traffic, for one goroutine.
type Source struct {
	*Traffic
	bytes     *mathrand.ChaCha8
	random    *mathrand.Rand
	runs      [signerCount]pki.RunID
	sequence  [topicCount]uint64
	claim     entry.Message
	signature entry.Signature
}

// Source returns a new source.
func (t *Traffic) Source() *Source {
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // it never fails
	s := &Source{Traffic: t, bytes: mathrand.NewChaCha8(seed)}
	s.random = mathrand.New(s.bytes)
	for i := range s.runs {
		s.runs[i] = pki.NewRunID()
	}
	return s
}

// Next returns a claim with a random digest, valid until the next call. Making and
// signing bodies is publishers' work, and would be all that was measured.
func (s *Source) Next(seen time.Time) *entry.Message {
	at := s.random.IntN(topicCount)
	s.claim = entry.Message{Size: uint64(bodySize + s.random.IntN(bodySize)), Seen: seen, Topic: s.topics[at]}
	_, _ = s.bytes.Read(s.claim.Digest[:]) // it never fails
	if s.signers != nil {
		s.sequence[at]++
		// A message that is sent as its JWS has one hash for body and signature.
		s.signature = entry.Signature{Key: s.signers[at%signerCount].ID(), Run: s.runs[at%signerCount], Seq: s.sequence[at], Hash: s.claim.Digest}
		s.claim.Signature = &s.signature
	}
	return &s.claim
}

// message returns a real message and its claim, so that its receipt can be verified.
func (s *Source) message(seen time.Time) (body []byte, claim *entry.Message, err error) {
	at := s.random.IntN(topicCount)
	body = make([]byte, bodySize)
	_, _ = s.bytes.Read(body)
	if s.signers != nil {
		s.sequence[at]++
		header := pki.MessageHeader{Topic: s.topics[at], Time: seen, Run: s.runs[at%signerCount], Seq: s.sequence[at]}
		if body, err = s.signers[at%signerCount].SignMessage(header, body); err != nil {
			return nil, nil, err
		}
	}
	return body, entry.Sighting(s.topics[at], body, "", seen), nil
}
