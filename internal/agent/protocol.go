package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
)

const (
	protocol = "fipa-contract-net"
	// language names the version of the contents below.
	language = "foil-deal/1"
	// template is the one that an award of work or goods runs on.
	template = "delivery"

	day = 24 * time.Hour
)

// Limits on what agents say to each other.
const (
	maxMessage     = 32 << 10
	maxDescription = 120
	maxReason      = 300
	// maxWait bounds how long a call can ask a bid to hold, and a buyer to review.
	maxWait     = 31 * day
	maxDelivery = 366 * day
)

// A round's id begins with its requester's member, so that nobody can take another's.
// It is also a file's name.
var roundID = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}\.[a-z0-9_-]{1,64}$`)

// A Call is the content of a call for proposals.
type Call struct {
	Terms       []string `json:"terms"`
	Description string   `json:"description"`
	// Source is the topic of the reading that started the round, if one did.
	Source string `json:"source,omitzero"`
	// Until is the time up to which a bid must hold.
	Until time.Time `json:"until"`

	// A call for work or goods has these two,
	Bond          contracts.Credits `json:"bond,omitzero"`
	ReviewSeconds int64             `json:"review_seconds,omitzero"`
	// and one for data these.
	Messages      uint64 `json:"messages,omitzero"`
	PeriodSeconds int64  `json:"period_seconds,omitzero"`
}

func (n Need) call(source string, deadline time.Time) Call {
	return Call{
		Terms: n.Terms, Description: n.Description, Source: source, Until: deadline.Add(n.Decide.Duration),
		Bond: n.Bond, ReviewSeconds: n.Review.seconds(), Messages: n.Messages, PeriodSeconds: n.Period.seconds(),
	}
}

func (c Call) forData() bool { return c.Messages > 0 }

func (c Call) check() error {
	var source error
	if c.Source != "" {
		source = topic.Check(c.Source)
	}
	return cmp.Or(checkTerms(c.Terms), checkDescription(c.Description), source, c.checkConditions())
}

func within(seconds int64, most time.Duration) bool {
	return seconds > 0 && seconds <= int64(most/time.Second)
}

func (c Call) checkConditions() error {
	switch {
	case c.forData() && (c.Bond != 0 || c.ReviewSeconds != 0), !c.forData() && c.PeriodSeconds != 0:
		return errors.New("data has a number of messages and a period; work has a bond and a review")
	case c.forData() && (!within(c.PeriodSeconds, maxDelivery) || c.Messages > uint64(contracts.MaxCredits)):
		return fmt.Errorf("data needs a period of at most %d days, and fewer than 2^53 messages", maxDelivery/day)
	case !c.forData() && (c.Bond < 1 || c.Bond > contracts.MaxCredits || !within(c.ReviewSeconds, maxWait)):
		return fmt.Errorf("work needs a bond, and a review of at most %d days", maxWait/day)
	}
	return nil
}

// A Proposal is the content of a bid.
type Proposal struct {
	Terms []string `json:"terms"`
	// Price is that of the job or, for data, of one message.
	Price           contracts.Credits `json:"price"`
	DeliverySeconds int64             `json:"delivery_seconds,omitzero"`

	// These are as in [contracts.Terms], and only for data.
	Topics     []string        `json:"topics,omitempty"`
	Rules      json.RawMessage `json:"rules,omitzero"`
	Encryption string          `json:"encryption,omitzero"`
	// Observer is the supplier's subject that counts the deliveries. The default is its member.
	Observer string `json:"observer,omitzero"`
}

func (o Offer) proposal() Proposal {
	return Proposal{
		Terms: o.Terms, Price: o.Price, DeliverySeconds: o.Delivery.seconds(),
		Topics: o.Topics, Rules: []byte(o.view.Rules), Encryption: o.view.Encryption, Observer: o.Observer,
	}
}

// discloses reports whether a proposal gives the same view of the same data as an earlier one.
func (p Proposal) discloses(earlier Proposal) bool {
	return slices.Equal(p.Topics, earlier.Topics) && bytes.Equal(p.Rules, earlier.Rules) && p.Encryption == earlier.Encryption
}

// cost returns the most that the requester would pay, once checkBid has passed.
func (p Proposal) cost(c Call) contracts.Credits {
	return p.Price * contracts.Credits(max(c.Messages, 1))
}

// checkBid reports why no deal could be made of a member's proposal.
func (r *Round) checkBid(supplier string, p Proposal) error {
	data := r.Call.forData()
	switch {
	case p.Price < 0 || p.Price > contracts.MaxCredits/contracts.Credits(max(r.Call.Messages, 1)):
		return errors.New("the price is negative, or comes to more credits than there can be")
	case !data && p.Price == 0:
		return errors.New("a job needs a price")
	case !within(p.DeliverySeconds, maxDelivery) && (!data || p.DeliverySeconds != 0):
		return fmt.Errorf("the delivery time must be from a second to %d days", maxDelivery/day)
	case !data && (len(p.Topics) > 0 || p.Rules != nil || p.Encryption != "" || p.Observer != ""):
		return errors.New("the call is not for data")
	case !data:
		return checkTerms(p.Terms)
	}
	terms := r.agreement(p)
	if terms.Provider() != supplier || topic.Owner(terms.Observer) != supplier {
		return fmt.Errorf("the topics and the observer must be those of %s", supplier)
	}
	return cmp.Or(checkTerms(p.Terms), terms.Check())
}

// A note is the content of every other message.
type note struct {
	// Deal is the contract that accept-proposal asks to be joined, or what inform
	// says is signed.
	Deal   uint64 `json:"deal,omitzero"`
	Reason string `json:"reason,omitzero"`
}

// label ties a deal to its conversation, and makes its terms unlike any other's.
func (r *Round) label() string { return r.Call.Description + " (" + r.ID + ")" }

// agreement returns the terms that a call for data and a proposal amount to.
func (r *Round) agreement(p Proposal) contracts.Terms {
	return contracts.Terms{
		Topics: p.Topics, To: []string{topic.Owner(r.Requester)}, Purpose: r.label(),
		DurationSeconds: r.Call.PeriodSeconds, Quota: r.Call.Messages, Price: p.Price,
		Rules: strictjson.Raw(p.Rules), Encryption: p.Encryption, Observer: cmp.Or(p.Observer, topic.Owner(cmp.Or(p.Topics...))),
	}
}

// contract returns the contract that a call for work and a bid amount to. The
// delivery time runs from signBy, so a slow award takes none of it away. The bond
// is lost in tenths, over a delay as long as the delivery time.
func (r *Round) contract(b *Bid, templateHash contracts.Digest, signBy time.Time) (contracts.OpenContract, error) {
	const steps = 10
	due, period := signBy.Unix()+b.DeliverySeconds, (b.DeliverySeconds+steps-1)/steps
	encoded, err := strictjson.Marshal(map[string]any{
		"goods": r.label(), "price": b.Price, "due_time": due, "review_seconds": r.Call.ReviewSeconds,
		"penalty": (r.Call.Bond + steps - 1) / steps, "period_seconds": period,
	})
	if err != nil {
		return contracts.OpenContract{}, err
	}
	terms, err := contracts.ParseData(encoded)
	return contracts.OpenContract{
		Template: template, TemplateHash: templateHash, Terms: terms,
		Parties:  map[string]string{"buyer": topic.Owner(r.Requester), "seller": topic.Owner(b.Supplier)},
		Deposits: map[string]contracts.Credits{"buyer": b.Price, "seller": r.Call.Bond},
		Until:    time.Unix(due+steps*period+r.Call.ReviewSeconds, 0).UTC(),
	}, err
}

// printable makes another party's words fit to be kept and shown.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return '?'
	}, strings.ToValidUTF8(text[:min(len(text), maxReason)], "?"))
}
