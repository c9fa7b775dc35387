package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/online"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

// A LookupOption changes how a message's sighting is found.
type LookupOption struct{ set func(*finder) }

// Wait gives the tap up to d to log the message.
func Wait(d time.Duration) LookupOption {
	return LookupOption{func(f *finder) { f.choice.WaitMS = max(0, d.Milliseconds()) }}
}

// At passes over sightings that were both seen and logged before t. It picks one
// of many sightings of the same bytes.
func At(t time.Time) LookupOption { return LookupOption{func(f *finder) { f.choice.At = t }} }

// Observer admits only the sightings of one subject, or of one member's subjects.
func Observer(name string) LookupOption {
	return LookupOption{func(f *finder) { f.choice.Observer = name }}
}

// Concealed says how one of the message's Secrets conceals it on the ledger, so
// that nodes are shown only the concealed form. Without it they are shown the
// plain digest and topic too, unless a keyed digest is found at once.
func Concealed(how entry.Keyed) LookupOption {
	return LookupOption{func(f *finder) { f.concealed = &how }}
}

// Receipt returns the receipt of the first sighting that suits a message, or
// [ErrNotFound]. The receipt is proved to be of these bytes; whether the message
// is good is for [receipt.Verify] to say. Only digests leave the machine.
//
// For a signed message, only sightings of its very signature count: first one on
// its topic with the key in good standing, else one on its topic, else any. For
// an unsigned one, a Topic must match, and unsigned sightings come first. If its
// bytes were never logged, a sighting with its canonical digest will do.
func (c *Client) Receipt(ctx context.Context, m receipt.Message, opts ...LookupOption) (*receipt.Receipt, error) {
	f := c.newFinder(opts)
	found, err := f.Find(ctx, m, f.choice)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, fmt.Errorf("%w: no observer has logged this message", ErrNotFound)
	}
	return found.Receipt, nil
}

// Verify judges a message by its receipt, as [receipt.Verify] does, and adds what
// only a live ledger knows: that the key has since been declared compromised, and
// why a message without a receipt has none. An error means that there is no
// verdict, not that the message is bad.
func (c *Client) Verify(ctx context.Context, m receipt.Message, opts ...LookupOption) (receipt.Verdict, error) {
	verdict, _, err := c.Check(ctx, m, opts...)
	return verdict, err
}

// Check is like Verify and also returns the receipt, if there is one.
func (c *Client) Check(ctx context.Context, m receipt.Message, opts ...LookupOption) (receipt.Verdict, *receipt.Receipt, error) {
	f := c.newFinder(opts)
	found, err := online.Verify(ctx, f, m, f.choice)
	return found.Verdict, found.Receipt, err
}

// A finder is the ledger as package online needs it.
type finder struct {
	client    *Client
	choice    wire.Choice
	concealed *entry.Keyed
}

func (c *Client) newFinder(opts []LookupOption) *finder {
	f := &finder{client: c}
	for _, option := range opts {
		option.set(f)
	}
	return f
}

func (f *finder) Key(ctx context.Context, id pki.KeyID) (*contracts.Key, error) {
	info, err := f.client.Key(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &info.Key, nil
}

func (f *finder) Find(ctx context.Context, m receipt.Message, choice wire.Choice) (*online.Found, error) {
	l := online.Describe(m, choice)
	switch {
	case f.concealed != nil:
		if err := conceal(&l, *f.concealed, m.Secrets); err != nil {
			return nil, err
		}
	case len(l.Keyed) > wire.MaxKeyed:
		return nil, fmt.Errorf("a lookup can try %d secrets, not %d; give the message's topic, or only the secrets that may apply", wire.MaxKeyed, len(l.Keyed))
	case len(l.Keyed) > 0:
		if found, err := f.client.lookUp(ctx, m, discreet(l)); err != nil || found != nil && found.Verdict.OK() {
			return found, err
		}
	}
	for until := time.Now().Add(time.Duration(choice.WaitMS) * time.Millisecond); ; {
		left := time.Until(until)
		l.WaitMS = max(0, min(left, wire.MaxWait).Milliseconds())
		found, err := f.client.lookUp(ctx, m, l)
		if found != nil || err != nil || left <= wire.MaxWait {
			return found, err
		}
		// A node that will not wait must not make this a busy loop.
		sleep(ctx, min(time.Second, time.Until(until)))
	}
}

func conceal(l *wire.Lookup, how entry.Keyed, secrets []entry.Secret) error {
	i := slices.IndexFunc(secrets, func(s entry.Secret) bool { return s.ID() == how.Secret })
	if i < 0 {
		return fmt.Errorf("secret %s is not among the message's secrets", how.Secret)
	}
	if how.Digest {
		l.Digest, l.Canonical = &l.Keyed[i].Digest, l.Keyed[i].Canonical
	}
	if l.Topic != "" {
		l.Topic = secrets[i].Topic(l.Topic, how.Levels)
	}
	l.Keyed = nil
	return nil
}

// discreet returns the lookup with keyed digests only.
func discreet(l wire.Lookup) wire.Lookup {
	l.Digest, l.Canonical, l.Topic, l.WaitMS, l.Keyed = nil, nil, "", 0, slices.Clone(l.Keyed)
	for i := range l.Keyed {
		l.Keyed[i].Topic = ""
	}
	return l
}

// lookUp returns the first receipt that makes the message good or else, having
// asked every node, the one that says most against it.
func (c *Client) lookUp(ctx context.Context, m receipt.Message, l wire.Lookup) (*online.Found, error) {
	var (
		mu       sync.Mutex
		fallback *online.Found
		wait     = time.Duration(l.WaitMS) * time.Millisecond
		until    = time.Now().Add(wait)
	)
	found, err := ask(ctx, c, waiting(wait), func(ctx context.Context, n *node) (*online.Found, error) {
		l := l
		l.WaitMS = max(0, time.Until(until).Milliseconds())
		found, err := c.lookUpAt(ctx, n, m, l)
		if err != nil || found.Verdict.OK() {
			return found, err
		}
		mu.Lock()
		defer mu.Unlock()
		if fallback == nil || fallback.Verdict.Code == receipt.WrongTopic {
			fallback = found
		}
		return nil, errDoubtful
	})
	mu.Lock()
	defer mu.Unlock()
	switch {
	case err == nil:
		return found, nil
	case fallback != nil:
		return fallback, nil
	case errors.Is(err, ErrNotFound):
		return nil, nil
	}
	return nil, err
}

func (c *Client) lookUpAt(ctx context.Context, n *node, m receipt.Message, l wire.Lookup) (*online.Found, error) {
	req, err := postJSON("/v1/receipts", l)
	if err != nil {
		return nil, err
	}
	file, err := c.fetch(ctx, n, req)
	if err != nil {
		return nil, err
	}
	r, e, err := c.prove(ctx, n, file)
	if err != nil {
		return nil, err
	}
	if e.Kind != entry.KindMessage || l.Rank(e) == wire.Unfit {
		return nil, errors.New("the node's receipt is not of the message that was asked for")
	}
	if r.Key == nil && e.Standing != entry.Unsigned && e.Standing != entry.UnknownKey {
		return nil, errors.New("the node's receipt lacks the registration of the signer's key")
	}
	return &online.Found{Receipt: r, Verdict: c.verifier.Verify(m, r)}, nil
}
