package agent

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/tomlfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

// A Config describes an [Agent]. It is a requester if it has Needs, a supplier if
// it has Offers, and may be both.
type Config struct {
	// Market is the one that it trades in, such as "factory/waste".
	Market string `toml:"market"`
	// Dir holds its rounds. It is made if need be, and one agent at a time may use it.
	Dir string `toml:"dir"`
	// Keep is how long a round that made no deal is kept (90 days).
	Keep   Duration `toml:"keep"`
	Needs  []Need   `toml:"need"`
	Offers []Offer  `toml:"offer"`

	Broker tap.Broker `toml:"-"`
	// Signer signs its messages, listings, deals and ratings, and Ledger is a client with that key.
	Signer *pki.Signer `toml:"-"`
	Ledger *api.Client `toml:"-"`
	// Logger hears of each round's progress. The default is [slog.Default].
	Logger *slog.Logger `toml:"-"`

	file *tomlfile.File // For the lines of complaints.
}

// A Need is something that a requester buys: work or goods under a contract or, if
// it names a number of Messages, data under an agreement.
type Need struct {
	Name string `toml:"name"`
	// Terms must each be met by one of a bid's.
	Terms []string `toml:"terms"`
	// Description goes into the call and the deal. The default is Name.
	Description string `toml:"description"`

	// MaxPrice is the most that one deal may cost. Bidders are not told.
	MaxPrice      contracts.Credits `toml:"max_price"`
	MaxDelivery   Duration          `toml:"max_delivery"`
	MinReputation int64             `toml:"min_reputation"`
	Weights       catalogue.Weights `toml:"weights"`
	// Manual leaves the choice to [Agent.Choose].
	Manual bool `toml:"manual"`
	// Limit is the most rounds that may be under way or running (10).
	Limit int `toml:"limit"`

	// Deadline is the time for bids (1 minute), Decide the time after that for which
	// they must hold (1 day), and Sign the time that a winner has to sign (1 minute).
	Deadline Duration `toml:"deadline"`
	Decide   Duration `toml:"decide"`
	Sign     Duration `toml:"sign"`

	// Bond is what a late supplier can lose (1 credit), and Review the time to dispute
	// a delivery (2 days).
	Bond   contracts.Credits `toml:"bond"`
	Review Duration          `toml:"review"`

	// Messages and Period are an agreement's quota and duration.
	Messages uint64   `toml:"messages"`
	Period   Duration `toml:"period"`

	Trigger *Trigger `toml:"trigger"`
}

// A Trigger starts a round when a reading is over a threshold. Each topic that the
// pattern selects is a bin of its own.
type Trigger struct {
	Topic string `toml:"topic"`
	// Field is the path of the number in a JSON reading, with dots between names.
	// Without it, the reading is a number.
	Field string  `toml:"field"`
	Above float64 `toml:"above"`
	// Below is the level under which the bin counts as emptied. The default is half of Above.
	Below float64 `toml:"below"`
	// Pause is how long after a round a bin that is still full starts no other (15 minutes).
	Pause Duration `toml:"pause"`
	// Unsigned lets readings count that anyone at the broker could have sent.
	Unsigned bool `toml:"unsigned"`
}

// An Offer is something that a supplier sells: data if it has Topics, and otherwise
// work or goods.
type Offer struct {
	Name        string   `toml:"name"`
	Terms       []string `toml:"terms"`
	Description string   `toml:"description"`
	// Price is that of a job or, for data, of a message.
	Price    contracts.Credits `toml:"price"`
	Delivery Duration          `toml:"delivery"`
	// MaxBond is the most that it will stake on being in time. The default is Price.
	MaxBond contracts.Credits `toml:"max_bond"`
	// Buyers are the members that it sells to, or "*" for all in the market. That is
	// the default, except for data.
	Buyers []string `toml:"buyers"`
	// Limit is the most deals that may be running (10).
	Limit int `toml:"limit"`

	Topics []string `toml:"topics"`
	// Rules is a file of payload rules, an encryption policy or both, for the relay.
	Rules string `toml:"rules"`
	// Observer is the subject of the relay that counts deliveries. The default is the member.
	Observer string `toml:"observer"`

	view contracts.Terms // What Rules holds.
}

// A Duration is written with its unit, as "30s" or "2 days".
type Duration struct{ time.Duration }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = textfile.ParseDuration(string(text))
	return err
}

func (d *Duration) or(fallback time.Duration) { d.Duration = cmp.Or(d.Duration, fallback) }

// seconds rounds up, so that nothing short becomes nothing at all.
func (d Duration) seconds() int64 { return int64(math.Ceil(d.Seconds())) }

// ReadConfig reads and checks settings in TOML. Paths are relative to the file.
func ReadConfig(path string) (c Config, err error) {
	if c.file, err = tomlfile.Read(path, &c); err != nil {
		return c, err
	}
	paths := []*string{&c.Dir}
	for i := range c.Offers {
		paths = append(paths, &c.Offers[i].Rules)
	}
	for _, p := range paths {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = filepath.Join(filepath.Dir(path), *p)
		}
	}
	return c.checked()
}

// A complaint is about one setting of a table.
type complaint struct {
	key string
	err error
}

func unless(ok bool, key, format string, args ...any) complaint {
	if ok {
		return complaint{}
	}
	return complaint{key, fmt.Errorf(format, args...)}
}

func (c Config) first(table string, complaints ...complaint) error {
	for _, one := range complaints {
		if one.err != nil {
			return c.file.Errorf(table+one.key, "%w", one.err)
		}
	}
	return nil
}

// checked returns a copy with the defaults filled in.
func (c Config) checked() (Config, error) {
	c.Needs, c.Offers = slices.Clone(c.Needs), slices.Clone(c.Offers)
	c.Keep.or(defaultKeep)
	faults := []error{c.first("",
		unless(c.Market != "", "market", "name the market to trade in, such as \"factory/waste\""),
		complaint{"market", contracts.CheckMarket(c.Market)},
		unless(c.Dir != "", "dir", "name a directory for the agent's rounds"),
		unless(len(c.Needs)+len(c.Offers) > 0, "need", "give a [[need]] or an [[offer]]"),
	)}
	names := map[string]bool{}
	named := func(name string) complaint {
		if topic.CheckMember(name) != nil {
			return unless(false, "name", "give a short name of lower-case letters, digits, - and _; other words go in description")
		}
		taken := names[name]
		names[name] = true
		return unless(!taken, "name", "%q is used twice", name)
	}
	for i := range c.Needs {
		n := &c.Needs[i]
		faults = append(faults, c.first(fmt.Sprintf("need.%d.", i), append([]complaint{named(n.Name)}, n.settle()...)...))
	}
	for i := range c.Offers {
		o := &c.Offers[i]
		faults = append(faults, c.first(fmt.Sprintf("offer.%d.", i), append([]complaint{named(o.Name)}, o.settle()...)...))
	}
	return c, cmp.Or(faults...)
}

const (
	defaultLimit = 10
	defaultKeep  = 90 * day
)

func (n *Need) settle() []complaint {
	n.Description, n.Limit = cmp.Or(n.Description, n.Name), cmp.Or(n.Limit, defaultLimit)
	n.Deadline.or(time.Minute)
	n.Decide.or(24 * time.Hour)
	n.Sign.or(time.Minute)
	if n.Messages == 0 {
		n.Bond = cmp.Or(n.Bond, 1)
		n.Review.or(48 * time.Hour)
	}
	all := []complaint{
		{"terms", checkTerms(n.Terms)},
		{"description", checkDescription(n.Description)},
		{"weights", n.Weights.Check()},
		unless(n.MaxPrice > 0, "max_price", "give the most credits that one deal may cost"),
		unless(n.MinReputation >= 0 && n.MinReputation <= 1000, "min_reputation", "scores run from 0 to 1000"),
		unless(n.Bond >= 0 && n.Bond <= contracts.MaxCredits, "bond", "give a whole number of credits"),
		unless(n.Review.Duration <= maxWait, "review", "the limit is %d days", maxWait/day),
		unless(n.Limit > 0, "limit", "it cannot be negative"),
		unless(n.Deadline.Duration <= maxWait && n.Decide.Duration <= maxWait-n.Deadline.Duration, "decide", "the deadline and the time to decide can take %d days together", maxWait/day),
		unless(n.Sign.Duration <= n.Decide.Duration, "sign", "it is longer than the time to decide"),
		{"messages", n.call("", time.Now()).checkConditions()},
	}
	if n.Trigger == nil {
		return all
	}
	t := *n.Trigger
	n.Trigger, t.Below = &t, cmp.Or(t.Below, t.Above/2)
	t.Pause.or(15 * time.Minute)
	var err error
	t.Topic, err = topic.ParsePattern(t.Topic)
	return append(all, complaint{"trigger.topic", err},
		unless(t.Below < t.Above, "trigger.above", "give a threshold that is over the level below which the bin is empty"))
}

func (o *Offer) settle() []complaint {
	o.Limit, o.MaxBond = cmp.Or(o.Limit, defaultLimit), cmp.Or(o.MaxBond, o.Price)
	data := len(o.Topics) > 0
	if !data && o.Buyers == nil {
		o.Buyers = []string{"*"}
	}
	all := []complaint{
		{"terms", checkTerms(o.Terms)},
		unless(o.Price >= 0 && o.Price <= contracts.MaxCredits && (data || o.Price > 0), "price", "give a whole number of credits"),
		unless(data || o.Delivery.Duration > 0, "delivery", "say how long a job takes, such as \"4h\""),
		unless(o.Delivery.Duration <= maxDelivery, "delivery", "the limit is %d days", maxDelivery/day),
		unless(len(o.Buyers) > 0, "buyers", `name the members that may buy this, or "*" for all in the market`),
		unless(o.Limit > 0, "limit", "it cannot be negative"),
		unless(data || o.Rules == "", "rules", "only an offer with topics can have rules"),
		unless(o.Observer == "" || data && topic.CheckSubject(o.Observer) == nil, "observer", "only an offer with topics has one, and it is a subject such as recycler/relay"),
	}
	for _, buyer := range o.Buyers {
		all = append(all, unless(buyer == "*" || topic.CheckMember(buyer) == nil, "buyers", "%.80q is not a member's name", buyer))
	}
	o.Topics = slices.Clone(o.Topics)
	for i, typed := range o.Topics {
		var err error
		o.Topics[i], err = topic.ParsePattern(typed)
		all = append(all, complaint{"topics", err})
	}
	if o.Rules != "" {
		text, err := textfile.ReadRaw(o.Rules, termsfile.MaxSize)
		if err == nil {
			o.view, err = termsfile.ParseRules(text)
		}
		all = append(all, complaint{"rules", err})
	}
	return all
}

func checkTerms(terms []string) error {
	if len(terms) == 0 || len(terms) > contracts.MaxListItems {
		return fmt.Errorf("give 1 to %d terms", contracts.MaxListItems)
	}
	var faults []error
	for _, term := range terms {
		faults = append(faults, contracts.CheckTerm(term))
	}
	return cmp.Or(faults...)
}

func checkDescription(text string) error {
	if text == "" || len(text) > maxDescription || printable(text) != text {
		return fmt.Errorf("the description must be one line of 1 to %d bytes", maxDescription)
	}
	return nil
}
