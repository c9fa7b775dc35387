package tap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/internal/rights"
)

// judgeArrival reports whether a message came by a way that was subscribed to, and
// otherwise concludes d. For a relay's delivery it sets d.Topic to the source's.
func (s *Subscriber) judgeArrival(ctx context.Context, d *Delivery, in *link.Incoming) bool {
	if f := s.feed; f != nil {
		consumer, id, source, ok := topic.SplitDelivery(in.Topic)
		if ok && consumer == f.consumer && id == f.id && topic.Owner(source) == f.provider {
			d.Topic, d.Relayed = source, true
			return true
		}
	}
	if s.receiver.Wants(in.Topic) && (s.feed == nil || topic.Owner(in.Topic) == s.feed.provider) {
		return true
	}
	if s.feed == nil {
		d.adopt(receipt.WrongTopic.Verdict(fmt.Sprintf("it arrived on %s, which was not subscribed to", in.Topic)))
		return false
	}
	// An amendment may have reached the broker first.
	delivers := func(deal rights.Deal) bool {
		a := deal.Agreement
		return a != nil && !a.Terms.Relayed() && a.Terms.Covers(in.Topic)
	}
	deal, answered := s.deal(ctx, d, s.feed.id, in, delivers)
	if answered && !delivers(deal) {
		d.adopt(receipt.WrongTopic.Verdict(fmt.Sprintf("it arrived on %s, where agreement %d delivers nothing", in.Topic, s.feed.id)))
	}
	return answered && delivers(deal)
}

// misplaced says how a header contradicts where its message arrived, or returns "".
func (s *Subscriber) misplaced(d *Delivery, m *pki.Message) string {
	_, id, source, isDelivery := topic.SplitDelivery(d.Topic)
	switch {
	case isDelivery && source == m.Topic && id == m.Agreement:
		return fmt.Sprintf("it is a delivery under agreement %d; subscribe to that agreement, not to %s", id, d.Topic)
	case m.Topic != d.Topic:
		return fmt.Sprintf("its header names %s, but it arrived on %s", m.Topic, d.Topic)
	case d.Relayed && m.Agreement != s.feed.id:
		return fmt.Sprintf("it arrived under agreement %d, which its header does not name", s.feed.id)
	case !d.Relayed && m.Number != 0:
		// One consumer's view must not pass for the provider's original.
		return fmt.Sprintf("its header names a delivery under agreement %d, but it arrived on the source topic", m.Agreement)
	}
	return ""
}

// judgeRight concludes on a sound signature by a good key, on a topic that the key
// has no right to but by the agreement or contract that the header names.
func (s *Subscriber) judgeRight(ctx context.Context, d *Delivery, m *pki.Message, key *api.KeyInfo, in *link.Incoming, now time.Time) {
	deal, answered := s.deal(ctx, d, m.Agreement, in, func(deal rights.Deal) bool { return deal.Refuses(key.Member, m.Topic, now) == "" })
	if !answered {
		return
	}
	standing, remark := entry.Good, fmt.Sprintf(" under agreement %d", m.Agreement)
	if why := deal.Refuses(key.Member, m.Topic, now); why != "" {
		standing, remark = entry.NoRight, remark+", but "+why
	}
	v := presentVerdict(m, key, standing)
	v.Reason += remark
	d.adopt(v)
}

func inScope(key *api.KeyInfo, onTopic string) bool {
	return len(key.Scope) == 0 || slices.ContainsFunc(key.Scope, func(pattern string) bool { return topic.Match(pattern, onTopic) })
}

// deal returns the ledger's present word on an id, or concludes d.
func (s *Subscriber) deal(ctx context.Context, d *Delivery, id uint64, in *link.Incoming, suffices func(rights.Deal) bool) (deal rights.Deal, answered bool) {
	if deal, cached := s.rights.Cached(id); cached && d.Stale { // Within the grace.
		return deal, true
	}
	err := persevere(ctx, in.Arrived.Add(s.config.Wait), func(ctx context.Context) (again bool, err error) {
		deal, err = s.rights.Deal(ctx, id, in.Arrived, suffices)
		return errors.Is(err, api.ErrUnavailable), err
	})
	switch {
	case errors.Is(err, rights.ErrThrottled):
		d.conclude(Throttled, fmt.Sprintf("throttled: %v", err))
	case err != nil:
		d.conclude(LedgerUnreachable, fmt.Sprintf("ledger unreachable: %v", err))
	}
	return deal, err == nil
}

// persevere tries at least once, and then until the deadline for as long as it is asked to.
func persevere(ctx context.Context, deadline time.Time, try func(context.Context) (again bool, err error)) error {
	ctx, cancel := context.WithTimeout(ctx, max(time.Until(deadline), 0)+answerTimeout)
	defer cancel()
	for pause := (broker.Backoff{}); ; {
		if again, err := try(ctx); !again || !time.Now().Before(deadline) || pause.Wait(ctx) != nil {
			return err
		}
	}
}
