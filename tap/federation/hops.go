package federation

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/replay"
)

// hopType is the typ of a hop, which nothing else is signed as. It also marks version 1
// of the envelope.
const hopType = "foil-hop+jwt"

// maxChain bounds the text of all of a message's hops.
const maxChain = 32 << 10

// A hop is one link's signed word that it sent something on.
type hop struct {
	// Follows is the digest of the hop before or, in the first, of the message.
	Follows contracts.Digest `json:"follows"`
	Time    time.Time        `json:"time"`
	// Order is in the first hop, and in no other.
	Order *order `json:"order,omitzero"`
}

// An order is the owner's word on where a message may go.
type order struct {
	Ledger string `json:"ledger"`
	Topic  string `json:"topic"`
	// Path runs from the topic's owner to the member that the message is for.
	Path []string `json:"path"`
	// Seq counts a run's messages for that member.
	Run pki.RunID `json:"run"`
	Seq uint64    `json:"seq"`
}

// An envelope is a message with its hops. In a mailbox it is one body:
//
//	envelope = hop *(" " hop) LF [detached signature] LF body
type envelope struct {
	hops      []string
	signature string
	body      []byte

	// These are set by readHops, and mean nothing until the tokens are verified.
	order
	tokens []*pki.Token
	sent   time.Time
}

func (e *envelope) digest() contracts.Digest {
	h := sha256.New()
	h.Write([]byte(e.signature + "\n"))
	h.Write(e.body)
	return contracts.Digest(h.Sum(nil))
}

func (e *envelope) check() error {
	if len(e.body) > maxBody || len(e.signature) > maxSignature || strings.Contains(e.signature, "\n") {
		return fmt.Errorf("its body is over %d bytes, or its signature is not one line of at most %d", maxBody, maxSignature)
	}
	return nil
}

// stamp returns the envelope with one more hop. Only the first has an order.
func (e *envelope) stamp(signer *pki.Signer, o *order) ([]byte, error) {
	h := hop{Time: time.Now().UTC().Truncate(time.Millisecond), Order: o}
	if len(e.hops) == 0 {
		h.Follows = e.digest()
	} else {
		h.Follows = sha256.Sum256([]byte(e.hops[len(e.hops)-1]))
	}
	claims, err := strictjson.Marshal(h)
	if err != nil {
		return nil, err
	}
	token, err := signer.SignToken(hopType, claims)
	chain := strings.Join(append(slices.Clone(e.hops), token), " ")
	return slices.Concat([]byte(chain+"\n"+e.signature+"\n"), e.body), err
}

func parseEnvelope(data []byte) (*envelope, error) {
	parts := bytes.SplitN(data, []byte("\n"), 3)
	if len(parts) != 3 {
		return nil, errors.New("it is not an envelope")
	}
	e := &envelope{signature: string(parts[1]), body: parts[2]}
	if err := e.check(); err != nil {
		return nil, err
	}
	return e, e.readHops(string(parts[0]))
}

// readHops checks all that needs no ledger: that the hops are chained to each other and
// to the message, and follow a path that begins with the topic's owner and has no loop.
func (e *envelope) readHops(chain string) error {
	if len(chain) > maxChain || strings.Count(chain, " ") >= maxHops {
		return fmt.Errorf("it has more than %d hops, or they are longer than %d bytes", maxHops, maxChain)
	}
	e.hops = strings.Split(chain, " ")
	follows := e.digest()
	for i, compact := range e.hops {
		var h hop
		token, err := pki.ParseToken(compact, hopType)
		if err == nil {
			err = strictjson.Unmarshal(token.Payload, &h)
		}
		switch {
		case err != nil:
			return fmt.Errorf("hop %d: %w", i+1, err)
		case h.Follows != follows:
			return fmt.Errorf("hop %d was signed for something else", i+1)
		case (h.Order != nil) != (i == 0):
			return errors.New("the first hop, and no other, gives the order")
		case i == 0:
			e.order, e.sent = *h.Order, h.Time
		}
		e.tokens, follows = append(e.tokens, token), sha256.Sum256([]byte(compact))
	}
	switch {
	case topic.Check(e.Topic) != nil || reserved(e.Topic):
		return errors.New("its topic is not one that is forwarded")
	case len(e.Path) <= len(e.hops):
		return errors.New("it has made more hops than its path has")
	case e.Path[0] != topic.Owner(e.Topic):
		return errors.New("its path does not begin with the topic's owner")
	case e.Seq < 1 || e.Seq > pki.MaxSeq:
		return errors.New("its number is not between 1 and 2^53")
	}
	return checkPath(e.Path, maxHops+1)
}

// holder returns the member that the last hop sent it to.
func (e *envelope) holder() string { return e.Path[len(e.hops)] }

func (e *envelope) destination() string { return e.Path[len(e.Path)-1] }

// mark tells the envelope from any other that its owner's link has sent.
func (e *envelope) mark() replay.Mark {
	header := pki.MessageHeader{Topic: e.destination(), Run: e.Run, Seq: e.Seq, Time: e.sent}
	return replay.MarkOf(&pki.Message{MessageHeader: header, Key: e.tokens[0].Key})
}

// errUnheard marks a refusal that news from the ledger might lift.
var errUnheard = errors.New("by what this link has heard of the ledger")

// verify checks that each hop was signed by a link of the member in its place on the path.
func (l *Link) verify(e *envelope) error {
	if e.Ledger != l.config.Ledger.Ledger() {
		return errors.New("it is for another ledger")
	}
	for i, token := range e.tokens {
		key, registered := l.facts.Key(token.Key)
		if !registered {
			return fmt.Errorf("hop %d is signed by no registered key, %w", i+1, errUnheard)
		}
		if token.Verify(key.Public) != nil || topic.Owner(key.Subject) != e.Path[i] {
			return fmt.Errorf("hop %d is not signed by %s", i+1, e.Path[i])
		}
		if err := l.checkForwarder(token.Key); err != nil {
			return fmt.Errorf("hop %d: %w, %w", i+1, err, errUnheard)
		}
		if !l.inScope(key.Subject, e.Topic) {
			return fmt.Errorf("hop %d: the topic is outside the scope of %s, %w", i+1, key.Subject, errUnheard)
		}
	}
	return nil
}

// checkForwarder says why a key may not sign hops.
func (l *Link) checkForwarder(id pki.KeyID) error {
	key, _ := l.facts.Key(id)
	subject, _ := l.facts.Subject(key.Subject)
	switch {
	case key.Public == nil:
		return fmt.Errorf("key %s is not registered", id)
	case key.Unusable != nil:
		return key.Unusable
	case key.Subject != topic.Owner(key.Subject) && !slices.Contains(subject.Roles, role):
		return fmt.Errorf("%s does not have the role %s", key.Subject, role)
	}
	return nil
}

func (l *Link) inScope(name, onTopic string) bool {
	subject, _ := l.facts.Subject(name)
	return len(subject.Scope) == 0 || matchesAny(subject.Scope, onTopic)
}

func matchesAny(patterns []string, t string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return topic.Match(pattern, t) })
}
