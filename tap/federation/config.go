package federation

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// role lets a subject sign hops for its member, as an admin key also may.
const role = "link"

// Config describes a Link. Dir, Ledger, Signer, Home and Peers are required.
type Config struct {
	// Dir remembers what has arrived, so that nothing is taken in twice.
	Dir string
	// Ledger and Signer act as one subject, an admin or one with the role "link".
	Ledger *api.Client
	Signer *pki.Signer
	// Home is the member's own AMQP broker. It holds the mailboxes, and what arrives is
	// published there under its owner's name, so it can have no Prefix.
	Home tap.Broker
	// Source is where the member's own messages are, in either protocol. The default is Home.
	Source tap.Broker
	Peers  []Peer
	// Backlog is how many bytes a new mailbox holds before it drops the oldest
	// messages. The default is 1 GiB.
	Backlog int64
	// Quorum makes the queues that the Link declares replicated ones. A cluster needs
	// it: a classic queue gets nothing while its node is down.
	Quorum bool
	// Logger hears of routes and refusals, and never of a payload. The default is
	// [slog.Default].
	Logger *slog.Logger
}

// A Peer is another member that runs a Link. With only a Member, its mail waits at
// Home for it to collect.
type Peer struct {
	Member string
	// Broker, if it has a URL, is the peer's Home, where this Link collects its mail.
	// It has no Exchange, since no mail passes through one that carries topics.
	Broker tap.Broker
	// Push also takes the peer's mail to its Broker, for a peer that cannot reach Home.
	Push bool
	// Via names, in order, the members that carry the peer's mail. The first is a peer
	// with no Via. Each sees the messages, and so needs the right to read them.
	Via []string
}

const (
	defaultBacklog = 1 << 30
	maxPeers       = 256
	// maxHops is the most links that sign for one message on its way to one member.
	maxHops = 8
	// maxBody and maxSignature keep an envelope within RabbitMQ's limits.
	maxBody, maxSignature = 8 << 20, 16 << 10
	// A batch of messages costs one wait for the broker.
	batchMessages, batchBytes = link.MaxParcels, 4 << 20
	// maxRejections is how often in a row a mailbox may turn mail away before it counts as full.
	maxRejections = 6
)

// A PeerError is a fault in the Peer at an index.
type PeerError struct {
	Index int
	Err   error
}

func (e *PeerError) Error() string { return fmt.Sprintf("peer %d: %v", e.Index+1, e.Err) }

func (e *PeerError) Unwrap() error { return e.Err }

// Validate says what is wrong with the brokers and peers, without using the network.
func (c Config) Validate() error {
	switch {
	case c.Dir == "":
		return errors.New("a link needs a directory")
	case c.Backlog < 0:
		return errors.New("the backlog cannot be negative")
	case len(c.Peers) == 0 || len(c.Peers) > maxPeers:
		return fmt.Errorf("a link has 1 to %d peers, not %d", maxPeers, len(c.Peers))
	}
	home, err := c.postOffice(c.Home)
	if err != nil {
		return fmt.Errorf("the home broker: %w", err)
	}
	source, err := c.place(c.source())
	if err == nil && source.Same(home) && c.Source.Prefix != "" {
		err = errors.New("under a prefix, all that arrives at home would count as your own and be sent on; give your devices another vhost or exchange")
	}
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	for i := range c.Peers {
		if err := c.checkPeer(i, home); err != nil {
			return &PeerError{i, err}
		}
	}
	return nil
}

func (c Config) checkPeer(i int, home link.Place) error {
	p := c.Peers[i]
	path := append(slices.Clone(p.Via), p.Member)
	if err := checkPath(path, maxHops); err != nil {
		return err
	}
	switch {
	case slices.ContainsFunc(c.Peers[:i], func(other Peer) bool { return other.Member == p.Member }):
		return fmt.Errorf("%s is listed twice", p.Member)
	case !c.neighbour(path[0]):
		return fmt.Errorf("%s is first on the way to %s, so it must be a peer, with no via of its own", path[0], p.Member)
	case p.Push && (p.Broker.URL == "" || len(p.Via) > 0):
		return errors.New("push needs the peer's broker, and does not go with via")
	case p.Broker.URL == "":
		return nil
	case p.Broker.Exchange != "":
		return errors.New("a peer needs no exchange, as mailboxes have names of their own")
	}
	theirs, err := c.postOffice(p.Broker)
	if theirs.Exchange = home.Exchange; err == nil && theirs.Same(home) {
		err = errors.New("the peer's broker is the home broker; leave its URL out")
	}
	return err
}

func checkPath(path []string, longest int) error {
	if len(path) > longest {
		return fmt.Errorf("a message may make at most %d hops", maxHops)
	}
	for i, member := range path {
		if err := topic.CheckMember(member); err != nil {
			return err
		}
		if slices.Contains(path[:i], member) {
			return fmt.Errorf("the way leads through %s twice", member)
		}
	}
	return nil
}

// neighbour reports whether a member has a mailbox at Home.
func (c Config) neighbour(member string) bool {
	return slices.ContainsFunc(c.Peers, func(p Peer) bool { return p.Member == member && len(p.Via) == 0 })
}

func (c Config) source() tap.Broker {
	if c.Source.URL == "" {
		return c.Home
	}
	return c.Source
}

func (c Config) place(b tap.Broker) (link.Place, error) {
	endpoint := broker.Endpoint{URL: b.URL, Password: b.Password, Login: b.Login, TLS: b.TLS}
	p, err := link.NewPlace(endpoint, b.Prefix, b.Exchange, b.MQTTVersion, c.Logger)
	p.Quorum = c.Quorum
	return p, err
}

// postOffice is place for a broker that holds mailboxes.
func (c Config) postOffice(b tap.Broker) (link.Place, error) {
	p, err := c.place(b)
	if err == nil && (p.Endpoint.IsMQTT() || b.Prefix != "") {
		err = errors.New("it holds other members' topics, so it must be AMQP and have no prefix; name your devices' broker as the source")
	}
	return p, err
}

// mailQueue is the name of a member's mailbox on every broker and, on its own, of the
// exchange that others push to. It lies in that member's namespace, so a guard lets it,
// and nobody else, collect. Mail has no topic: an agreement on all of the member's
// topics would then give a third party what was sent to it.
func mailQueue(member string) string { return member + ".link" }

// reserved reports whether a topic holds what its owner was given by others, and so is
// not its owner's to pass on.
func reserved(t string) bool {
	_, _, _, delivery := topic.SplitDelivery(t)
	return delivery
}
