package contracts

import (
	"maps"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// Bounds on what an agreement must remember for deliveries that are not logged yet.
const (
	// MaxSuspensions bounds one party's suspensions within the grace period.
	MaxSuspensions = 32
	// MaxRecentVersions bounds the versions of the terms within their grace period.
	MaxRecentVersions = 16
)

// A tariff is all that a batch needs to know of a signed agreement, beside its
// meter. It is bounded, and only the parties' statements write it.
type tariff struct {
	Provider   string            `json:"provider"`
	Consumer   string            `json:"consumer"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Starts     time.Time         `json:"starts"`
	Ends       time.Time         `json:"ends,omitzero"`
	Quota      uint64            `json:"quota,omitzero"`
	Cheapest   Credits           `json:"cheapest,omitzero"`
	Closed     bool              `json:"closed,omitzero"`
	// Rates and Pauses go back as far as a delivery can still be billed, oldest first.
	Rates  []rate  `json:"rates"`
	Pauses []pause `json:"pauses,omitempty"`
}

// A rate is the part of one version of the terms that metering reads.
type rate struct {
	Version int `json:"version"`
	// Until is when the next version replaced it.
	Until         time.Time          `json:"until,omitzero"`
	Topics        []string           `json:"topics"`
	Observer      string             `json:"observer,omitzero"`
	Unsigned      bool               `json:"unsigned,omitzero"`
	Price         Credits            `json:"price,omitzero"`
	Prices        map[string]Credits `json:"prices,omitempty"`
	GraceSeconds  int64              `json:"grace,omitzero"`
	WindowSeconds int64              `json:"window,omitzero"`
}

func (r *rate) grace() time.Duration { return Terms{GraceSeconds: r.GraceSeconds}.Grace() }

func (r *rate) window() time.Duration {
	return Terms{DisputeWindowSeconds: r.WindowSeconds}.DisputeWindow()
}

// covers matches a keyed level as it stands in the claim, since no node can open it.
func (r *rate) covers(onTopic []byte) bool {
	name := string(onTopic)
	return slices.ContainsFunc(r.Topics, func(pattern string) bool { return topic.Match(pattern, name) })
}

// A pause is one party's suspension. Until is zero while it lasts.
type pause struct {
	By    string    `json:"by"`
	From  time.Time `json:"from"`
	Until time.Time `json:"until,omitzero"`
}

func atTariff(id uint64) string { return "tariff " + padded(id) } // tariff

// These two are marks, which a batch looks for before it decodes anything.
func atObserves(id uint64, subject string) string { return "observes " + padded(id) + " " + subject }
func atPublishes(id uint64, member string) string { return "publishes " + padded(id) + " " + member }

// rateAt returns the version in force at a time, or the oldest that is kept.
func (t *tariff) rateAt(at time.Time) *rate {
	i := 0
	for reached(at, t.Rates[i].Until) {
		i++
	}
	return &t.Rates[i]
}

// runsAt reports whether a time is within the period and in no suspension.
func (t *tariff) runsAt(at time.Time) bool {
	return !at.Before(t.Starts) && !reached(at, t.Ends) &&
		!slices.ContainsFunc(t.Pauses, func(p pause) bool { return !at.Before(p.From) && !reached(at, p.Until) })
}

// lastCall returns the latest that anything observed before end can be billed.
func (t *tariff) lastCall(end time.Time) (last time.Time) {
	for _, r := range t.Rates {
		last = later(last, sooner(end, r.Until).Add(r.grace()))
	}
	return last
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// sooner takes a zero time for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || reached(a, b) {
		return b
	}
	return a
}

// retariff brings a signed agreement's tariff into step with it, and writes both
// that and the meter.
func (d *draft) retariff(a Agreement) Code {
	was, _ := load[tariff](d, atTariff(a.ID))
	t := tariff{
		Provider: a.Provider, Consumer: a.Consumer, Attributes: a.Terms.Attributes, Starts: a.Starts, Ends: a.Ends(),
		Quota: a.Quota(), Cheapest: a.cheapest(), Closed: !a.Closed.IsZero(), Rates: was.Rates, Pauses: was.Pauses,
	}
	if n := len(t.Rates); n == 0 || t.Rates[n-1].Version != a.Version {
		d.addRate(&t, &a)
	}
	t.forget(d.now)
	if !t.suspend(a.SuspendedBy, d.now) || len(t.Rates) > MaxRecentVersions {
		return CodeTooManyChanges
	}
	maps.DeleteFunc(a.Meter.Former, func(observer string, _ uint64) bool {
		return !slices.ContainsFunc(t.Rates, func(r rate) bool { return r.Observer == observer })
	})
	d.put(atTariff(a.ID), t)
	d.put(atMeter(a.ID), a.Meter)
	return OK
}

func (d *draft) addRate(t *tariff, a *Agreement) {
	terms := a.Terms
	if n := len(t.Rates); n > 0 {
		t.Rates[n-1].Until = d.now
		a.Meter.handOver(t.Rates[n-1].Observer, terms.Observer)
	}
	t.Rates = append(t.Rates, rate{
		Version: a.Version, Topics: terms.Topics, Observer: terms.Observer, Unsigned: terms.Unsigned,
		Price: terms.Price, Prices: terms.Prices, GraceSeconds: terms.GraceSeconds, WindowSeconds: terms.DisputeWindowSeconds,
	})
	if terms.Observer != "" {
		d.put(atObserves(a.ID, terms.Observer), true)
	}
	if terms.Publish {
		d.put(atPublishes(a.ID, a.Consumer), true)
	}
}

// forget drops the oldest versions and suspensions, once any delivery of their time
// would be late. The version that then stands in for them must find it late too.
func (t *tariff) forget(now time.Time) {
	for len(t.Rates) > 1 && now.After(t.lastCall(t.Rates[0].Until)) {
		t.Rates = t.Rates[1:]
	}
	t.Pauses = slices.DeleteFunc(t.Pauses, func(p pause) bool { return !p.Until.IsZero() && now.After(t.lastCall(p.Until)) })
}

// suspend leaves a pause open for just these parties, and reports whether each is
// within its own allowance. Neither can use up the other's.
func (t *tariff) suspend(parties []string, now time.Time) bool {
	open, count := map[string]bool{}, map[string]int{}
	for i, p := range t.Pauses {
		count[p.By]++
		if p.Until.IsZero() && !slices.Contains(parties, p.By) {
			t.Pauses[i].Until = now
		}
		open[p.By] = t.Pauses[i].Until.IsZero()
	}
	for _, party := range parties {
		if open[party] {
			continue
		}
		if count[party] == MaxSuspensions {
			return false
		}
		t.Pauses = append(t.Pauses, pause{By: party, From: now})
	}
	return true
}
