package contracts

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// Limits and defaults of terms.
const (
	// MaxTerms bounds the canonical JSON of terms, payload rules included, in bytes.
	MaxTerms = 12 << 10
	// MaxTopics, MaxOfferees and MaxPrices bound the lists in terms. The first also
	// bounds the exchanges, and the queues.
	MaxTopics   = 32
	MaxOfferees = 32
	MaxPrices   = 32
	// MaxRulesDepth bounds how deeply the payload rules nest.
	MaxRulesDepth = 20
	// MaxEncryption bounds the encryption policy, in bytes.
	MaxEncryption = 2048
	// MaxCount bounds a quota and a delivery's number.
	MaxCount = entry.MaxNumber
	// MaxWait bounds the notice, the grace period, the dispute window and the deadline.
	MaxWait = 366 * 24 * time.Hour
	// MaxDuration bounds a period that is given as a length of time.
	MaxDuration = 100 * MaxWait

	DefaultGrace = 24 * time.Hour
	// DefaultDisputeWindow leaves two weeks to check a whole month's invoice.
	DefaultDisputeWindow   = 45 * 24 * time.Hour
	DefaultDisputeDeadline = 30 * 24 * time.Hour
)

// Terms are what a provider and a consumer agree to. The provider is the member
// that owns the topics.
type Terms struct {
	// Topics are patterns in MQTT's spelling, all in one member's namespace.
	Topics []string `json:"topics,omitempty"`
	// Exchanges and Queues are patterns of names in the same namespace, for agents
	// on fanout and direct exchanges. With either, Topics may be empty.
	Exchanges []string `json:"exchanges,omitempty"`
	Queues    []string `json:"queues,omitempty"`
	// Publish lets the consumer publish to the topics, instead of reading them.
	Publish bool `json:"publish,omitzero"`
	// To names the members that may accept, and Attributes what the consortium must
	// have certified of them. At least one of the two is set, and both must hold.
	To         []string          `json:"to,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Purpose    string            `json:"purpose"`

	// The period starts at acceptance, or at From if that is later. It ends at Until
	// or DurationSeconds after its start, whichever is set. Times are in UTC.
	From            time.Time `json:"from,omitzero"`
	Until           time.Time `json:"until,omitzero"`
	DurationSeconds int64     `json:"duration_seconds,omitzero"`
	// Once makes it a one-off: a single delivery, for which no period is needed.
	Once bool `json:"once,omitzero"`
	// Quota is the most deliveries. Zero sets no limit.
	Quota uint64 `json:"quota,omitzero"`

	// Prices gives the price of one message by its type of data, and Price that of
	// any other. The types in Prices are also counted apart, even at no price.
	Price  Credits            `json:"price,omitzero"`
	Prices map[string]Credits `json:"prices,omitempty"`
	// Budget goes into escrow unless the consumer names another on accepting. It
	// defaults to what the quota could cost.
	Budget Credits `json:"budget,omitzero"`
	// Annex is the salted hash of private prices, for an agreement that is metered
	// on the ledger and paid outside it.
	Annex Digest `json:"annex,omitzero"`

	// Rules and Encryption are the payload rules and the encryption policy. They
	// are for the provider's relay: the ledger bounds them and reads neither.
	Rules      strictjson.Raw `json:"rules,omitzero"`
	Encryption string         `json:"encryption,omitzero"`
	// Unsigned lets messages from unsigned sources count.
	Unsigned bool `json:"unsigned,omitzero"`
	// Approval makes an acceptance wait for the provider's own.
	Approval bool `json:"approval,omitzero"`

	// Observer is the one subject whose word on deliveries counts.
	Observer string `json:"observer,omitzero"`
	// Arbiter is a third member that can decide disputes.
	Arbiter string `json:"arbiter,omitzero"`
	// NoticeSeconds passes between a termination and the end.
	NoticeSeconds int64 `json:"notice_seconds,omitzero"`
	// For these three, zero means the default. See the methods of the same names.
	GraceSeconds           int64 `json:"grace_seconds,omitzero"`
	DisputeWindowSeconds   int64 `json:"dispute_window_seconds,omitzero"`
	DisputeDeadlineSeconds int64 `json:"dispute_deadline_seconds,omitzero"`
}

func seconds(n int64) time.Duration { return time.Duration(n) * time.Second }

// Grace is how long after observing a delivery the observer may log it.
func (t Terms) Grace() time.Duration { return cmp.Or(seconds(t.GraceSeconds), DefaultGrace) }

// DisputeWindow is how long a charge stays in escrow, at least.
func (t Terms) DisputeWindow() time.Duration {
	return cmp.Or(seconds(t.DisputeWindowSeconds), DefaultDisputeWindow)
}

// DisputeDeadline is how long a dispute can stay open.
func (t Terms) DisputeDeadline() time.Duration {
	return cmp.Or(seconds(t.DisputeDeadlineSeconds), DefaultDisputeDeadline)
}

// Provider returns the member that owns the topics.
func (t Terms) Provider() string {
	for _, patterns := range [...][]string{t.Topics, t.Exchanges, t.Queues} {
		if len(patterns) > 0 {
			return topic.Owner(patterns[0])
		}
	}
	return ""
}

// Relayed reports whether the consumer gets what the provider's relay makes of the
// messages, and has no right to the topics themselves.
func (t Terms) Relayed() bool { return t.Rules != nil || t.Encryption != "" }

// Covers reports whether one of the topics takes in the whole of a topic or pattern.
func (t Terms) Covers(pattern string) bool {
	return slices.ContainsFunc(t.Topics, func(outer string) bool { return topic.Covers(outer, pattern) })
}

// Admits reports whether the member could be the consumer.
func (t Terms) Admits(m Member) bool {
	if m.Name == t.Provider() || m.Name == t.Arbiter || len(t.To) > 0 && !slices.Contains(t.To, m.Name) {
		return false
	}
	for name, value := range t.Attributes {
		if m.Attributes[name] != value {
			return false
		}
	}
	return true
}

// Priced reports whether any message costs credits.
func (t Terms) Priced() bool { return len(t.positivePrices()) > 0 }

// Metered reports whether the terms depend on a count of deliveries.
func (t Terms) Metered() bool {
	return t.Price > 0 || len(t.Prices) > 0 || t.limit() > 0 || t.Annex != Digest{}
}

func (t Terms) positivePrices() []Credits {
	all := append(slices.Collect(maps.Values(t.Prices)), t.Price)
	slices.Sort(all)
	return slices.DeleteFunc(all, func(price Credits) bool { return price <= 0 })
}

func (t Terms) limit() uint64 {
	if t.Once {
		return 1
	}
	return t.Quota
}

// DefaultBudget returns what goes into escrow if the consumer names no budget.
// For priced terms, zero means that it must name one.
func (t Terms) DefaultBudget() Credits {
	prices := t.positivePrices()
	if t.Budget > 0 || len(prices) == 0 {
		return t.Budget
	}
	dearest := prices[len(prices)-1]
	if t.limit() > uint64(MaxCredits/dearest) {
		return 0
	}
	return dearest * Credits(t.limit())
}

// Canonical returns the bytes whose SHA-256 is the terms' hash.
func (t Terms) Canonical() ([]byte, error) {
	encoded, err := strictjson.Marshal(t)
	if err != nil {
		return nil, err
	}
	return entry.CanonicalTerms(encoded)
}

// Hash returns what an acceptance names. It is zero, which the rules match with
// nothing, if the terms cannot be written as JSON.
func (t Terms) Hash() Digest {
	canonical, err := t.Canonical()
	if err != nil {
		return Digest{}
	}
	return sha256.Sum256(canonical)
}

// A TermsError says which part of some terms is at fault.
type TermsError struct {
	// Field is the JSON name, or empty for the terms as a whole.
	Field string
	Err   error
}

// Error names the field and the fault.
func (e *TermsError) Error() string { return strings.TrimPrefix(e.Field+": "+e.Err.Error(), ": ") }

// Unwrap returns the fault.
func (e *TermsError) Unwrap() error { return e.Err }

func inField(name string, faults ...error) error {
	if err := cmp.Or(faults...); err != nil {
		return &TermsError{name, err}
	}
	return nil
}

func faultIf(wrong bool, format string, args ...any) error {
	if wrong {
		return fmt.Errorf(format, args...)
	}
	return nil
}

// Check returns a [*TermsError] if no ledger would take the terms.
func (t Terms) Check() error {
	return cmp.Or(
		t.checkResources(),
		t.checkParties(),
		inField("purpose", faultIf(strings.TrimSpace(t.Purpose) == "", "say what the data is for"), checkText("it", t.Purpose)),
		t.checkPeriod(),
		t.checkPrices(),
		inField("rules", checkPayloadRules(t.Rules)),
		inField("encryption", faultIf(len(t.Encryption) > MaxEncryption, "it has more than %d bytes", MaxEncryption),
			faultIf(strings.ContainsFunc(t.Encryption, isControl), "it holds a line break or another control character")),
		inField("notice_seconds", checkSeconds(t.NoticeSeconds, MaxWait)),
		inField("grace_seconds", checkSeconds(t.GraceSeconds, MaxWait)),
		inField("dispute_window_seconds", checkSeconds(t.DisputeWindowSeconds, MaxWait)),
		inField("dispute_deadline_seconds", checkSeconds(t.DisputeDeadlineSeconds, MaxWait)),
		inField("", t.checkSize()),
	)
}

func (t Terms) checkResources() error {
	const unfiltered = "they would give the consumer what the rules or the encryption withhold; offer them separately"
	return cmp.Or(
		inField("topics", faultIf(len(t.Topics)+len(t.Exchanges)+len(t.Queues) == 0, "name at least one, such as factory/bins/#"),
			faultIf(len(t.Topics) == 0 && t.Metered(), "name at least one, since prices and quotas count deliveries on topics"),
			checkSet("topics", t.Topics, MaxTopics, t.checkTopic)),
		inField("exchanges", checkSet("exchanges", t.Exchanges, MaxTopics, t.checkTopic), faultIf(len(t.Exchanges) > 0 && t.Relayed(), unfiltered)),
		inField("queues", checkSet("queues", t.Queues, MaxTopics, t.checkTopic), faultIf(len(t.Queues) > 0 && t.Relayed(), unfiltered)),
		inField("publish", faultIf(t.Publish && t.Relayed(), "rules and encryption apply to what a consumer reads, not to what it publishes")),
	)
}

func (t Terms) checkTopic(pattern string) error {
	owner := topic.Owner(pattern)
	return cmp.Or(
		checkPattern(pattern),
		checkText("a topic", pattern),
		faultIf(topic.CheckMember(owner) != nil, "%.80q must begin with the name of the member that owns it", pattern),
		faultIf(owner != t.Provider(), "they belong to both %.80s and %.80s, and an offer has one provider", t.Provider(), owner),
	)
}

func (t Terms) checkParties() error {
	var observer, arbiter error
	if t.Observer != "" {
		observer = topic.CheckSubject(t.Observer)
	}
	if t.Arbiter != "" {
		arbiter = topic.CheckMember(t.Arbiter)
	}
	return cmp.Or(
		inField("to", faultIf(len(t.To)+len(t.Attributes) == 0, "name the members that may accept, or the attributes that they need"),
			checkSet("members", t.To, MaxOfferees, topic.CheckMember),
			faultIf(slices.Contains(t.To, t.Provider()), "%s owns the topics, and needs no agreement to use them", t.Provider())),
		inField("attributes", checkAttributes(t.Attributes)),
		inField("observer", observer, faultIf(t.Observer == "" && t.Metered(), "name the subject that counts the deliveries")),
		inField("arbiter", arbiter, faultIf(t.Arbiter == t.Provider() || slices.Contains(t.To, t.Arbiter), "it cannot be a party")),
	)
}

func (t Terms) checkPeriod() error {
	return cmp.Or(
		inField("from", checkInstant(t.From)),
		inField("until", checkInstant(t.Until),
			faultIf(t.Until.IsZero() && t.DurationSeconds == 0 && !t.Once, "give an end or a duration, or make it a one-off"),
			faultIf(!t.Until.IsZero() && !t.Until.After(t.From), "the period must end after it starts")),
		inField("duration_seconds", checkSeconds(t.DurationSeconds, MaxDuration),
			faultIf(t.DurationSeconds != 0 && !t.Until.IsZero(), "give an end or a duration, not both")),
		inField("quota", faultIf(t.Quota > MaxCount, "the limit is %d", uint64(MaxCount)),
			faultIf(t.Once && t.Quota != 0, "a one-off is a single delivery, and has no quota")),
	)
}

// checkInstant gives a time one spelling, and leaves room to add any wait to it.
func checkInstant(t time.Time) error {
	_, offset := t.Zone()
	return cmp.Or(
		faultIf(!t.IsZero() && (t.Year() < 1970 || t.Year() > 9000), "it is outside the years 1970 to 9000"),
		faultIf(offset != 0 || t.Nanosecond() != 0, "it must be in UTC and in whole seconds"),
	)
}

func checkSeconds(n int64, limit time.Duration) error {
	return faultIf(n < 0 || n > int64(limit/time.Second), "it cannot be negative or more than %d days", limit/(24*time.Hour))
}

func (t Terms) checkPrices() error {
	prices := t.positivePrices()
	return cmp.Or(
		inField("price", checkCredits("it", t.Price)),
		inField("prices", checkSet("prices", slices.Sorted(maps.Keys(t.Prices)), MaxPrices, func(name string) error {
			return cmp.Or(checkLabel("type", name), checkCredits("the price of "+name, t.Prices[name]))
		})),
		inField("budget", checkCredits("it", t.Budget),
			faultIf(t.Budget > 0 && len(prices) == 0, "nothing has a price, so there is nothing to pay for"),
			faultIf(t.Budget > 0 && len(prices) > 0 && t.Budget < prices[0], "it would not pay for one message")),
		inField("annex", faultIf(t.Annex != Digest{} && len(prices) > 0, "prices are either in credits or in an annex, not both")),
	)
}

func checkPayloadRules(rules strictjson.Raw) error {
	if rules == nil {
		return nil
	}
	// Statements and records wrap the rules, and must stay within strictjson's depth.
	const spare = strictjson.MaxDepth - MaxRulesDepth
	wrapped := slices.Concat(bytes.Repeat([]byte("["), spare), rules, bytes.Repeat([]byte("]"), spare))
	if !rules.IsValid() || rules.Kind() == 'n' || strictjson.Unmarshal(wrapped, new(strictjson.Raw)) != nil {
		return fmt.Errorf("they must be one JSON value, not null, nested at most %d levels deep", MaxRulesDepth)
	}
	return nil
}

func (t Terms) checkSize() error {
	canonical, err := t.Canonical()
	return cmp.Or(err, faultIf(len(canonical) > MaxTerms, "the terms have %d bytes as JSON; the limit is %d", len(canonical), MaxTerms))
}

// readWithTerms decodes a body that proposes terms. An offline verifier hashes
// the terms as they were signed, knowing nothing of their fields, so the rules
// admit only a spelling that gives the same hash as theirs.
func readWithTerms(data []byte, body any, decoded *Terms) error {
	var signed struct {
		Terms strictjson.Raw `json:"terms"`
	}
	if err := cmp.Or(strictjson.Unmarshal(data, body), strictjson.UnmarshalOpen(data, &signed)); err != nil {
		return err
	}
	if err := decoded.Check(); err != nil {
		return err
	}
	if canonical, err := entry.CanonicalTerms(signed.Terms); err != nil || sha256.Sum256(canonical) != decoded.Hash() {
		return errors.New("the terms must leave out members that are zero, false or empty, write hashes in lower case, and write times like 2031-03-04T00:00:00Z")
	}
	return nil
}
