package tap

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/management"
)

// A Finding is something to know before tapping a broker.
type Finding struct {
	Kind FindingKind `json:"kind"`
	Text string      `json:"text"`
}

// A FindingKind sorts findings.
type FindingKind string

// The kinds of finding, the gravest first.
const (
	FindingProblem    FindingKind = "problem"     // The tap would not start, see nothing or lose messages.
	FindingMissed     FindingKind = "missed"      // Traffic that it would not see.
	FindingSideEffect FindingKind = "side-effect" // What would change for the broker's other users.
	FindingLimit      FindingKind = "limit"       // What no access rule can prevent on this broker.
	FindingUnknown    FindingKind = "unknown"     // What could not be found out.
	FindingSeen       FindingKind = "seen"
)

var findingOrder = []FindingKind{FindingProblem, FindingMissed, FindingSideEffect, FindingLimit, FindingUnknown, FindingSeen}

// Check inspects a source's broker, and says what a tap would miss and what it
// would disturb. It makes no queue or binding, and takes no message from anyone.
// If the broker does not answer, the error matches [ErrNoBroker].
func Check(ctx context.Context, config Source) ([]Finding, error) {
	s, err := newSource(config)
	if err != nil {
		return nil, err
	}
	s.join(nil, "example")
	c := &checker{source: s}
	check := c.amqp
	if s.endpoint.IsMQTT() {
		check = c.mqtt
	}
	if err := check(ctx); errors.Is(err, broker.ErrRefused) {
		c.add(FindingProblem, "%v", err)
	} else if err != nil {
		return nil, fmt.Errorf("%w: %v", ErrNoBroker, err)
	}
	if s.Login != nil {
		c.add(FindingUnknown, "whether the key may read all that is listed: a broker that obeys the ledger refuses a key or filter that reaches beyond its rights, as # does on a shared vhost")
	}
	if len(s.include) > 0 {
		c.add(FindingMissed, "topics outside %q are not included", s.include)
	}
	if len(s.exclude) > 0 {
		c.add(FindingMissed, "topics in %q are excluded", s.exclude)
	}
	if s.Temporary {
		c.add(FindingMissed, "the tap is temporary, so nothing is kept for it while it is not running")
	}
	slices.SortStableFunc(c.findings, func(a, b Finding) int {
		return slices.Index(findingOrder, a.Kind) - slices.Index(findingOrder, b.Kind)
	})
	return c.findings, nil
}

type checker struct {
	*source
	findings []Finding
}

func (c *checker) add(kind FindingKind, format string, args ...any) {
	c.findings = append(c.findings, Finding{kind, fmt.Sprintf(format, args...)})
}

func (c *checker) mqtt(ctx context.Context) error {
	// The tap's own client id would throw it off the broker.
	conn, err := broker.DialMQTT(ctx, c.endpoint, broker.MQTTOptions{Version: c.MQTTVersion, ClientID: "foil-check-" + rand.Text()[:12]})
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, filter := range c.Filters {
		// Joining a shared subscription would take messages from its members.
		if shared, ok := strings.CutPrefix(filter, "$share/"); ok {
			_, filter, _ = strings.Cut(shared, "/")
		}
		if err := conn.Subscribe(ctx, filter); err != nil {
			return err
		}
		c.add(FindingSeen, "%q, over MQTT %s", filter, conn.Version)
	}
	if conn.Version != "5" {
		c.add(FindingMissed, "detached signatures, since MQTT 3.1.1 has no headers: such messages are logged as unsigned")
	}
	c.add(FindingMissed, "QoS 0 messages, whenever the tap is away or slow")
	c.add(FindingMissed, "topics that start with $, unless a filter names them")
	c.add(FindingUnknown, "how much the broker keeps for an absent tap: Mosquitto silently drops all beyond max_queued_messages (1000 unless set), and forgets sessions at a restart unless persistence is on")
	c.add(FindingUnknown, "whether access rules hide topics: most brokers grant the subscription and then leave the messages out")
	c.add(FindingSideEffect, "the broker stores QoS 1 messages for the tap while it is away")
	return nil
}

func (c *checker) amqp(ctx context.Context) error {
	conn, err := broker.DialAMQP(ctx, c.endpoint, "foil tap check")
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Abort)()
	for _, x := range c.Exchanges {
		kind, err := (&binder{source: c.source, conn: conn}).vet(x)
		switch {
		case c.Firehose && !errors.Is(err, errNoExchange):
		case errors.Is(err, errUnfit):
			c.add(FindingProblem, "%v", err)
		case err != nil:
			return err
		case len(x.Keys) > 0:
			c.add(FindingSeen, "exchange %q, under the keys %q only", x.Name, x.Keys)
		case kind != "":
			c.add(FindingSeen, "all of the %s exchange %q", kind, x.Name)
		default:
			c.add(FindingUnknown, "the kind of exchange %q: if it is direct, nothing is seen until its keys are listed", x.Name)
		}
	}
	c.add(FindingSideEffect, "the tap's queue grows while the tap is stopped or its spool is full, until the broker's disk or memory alarm blocks publishers")
	if c.Firehose {
		c.firehose(ctx)
	} else {
		c.bound(ctx)
	}
	if c.management != nil {
		c.policies(ctx)
	}
	c.limits(ctx, conn.Version())
	return nil
}

// limits names the ways by which a message can get past the broker's access rules,
// and so be logged under a topic that its sender had no right to.
func (c *checker) limits(ctx context.Context, version broker.Version) {
	if version.Before(4, 0) {
		c.add(FindingLimit, "RabbitMQ %d.%d routes on the CC and BCC headers without checking them, so an AMQP client that may publish on one topic can reach the readers of any; the message keeps its own routing key. RabbitMQ 4 checks them", version.Major, version.Minor)
	}
	c.add(FindingLimit, "an AMQP client that may publish on one topic can send to any by way of a dead-letter exchange, an alternate exchange or a binding between exchanges, until `foil broker serve` removes that at its next sweep; only a signature shows who sent a message")
	who := "the broker's internal users"
	if c.management != nil {
		// Only an administrator may list them.
		if users, err := c.management.Users(ctx); err == nil {
			who += fmt.Sprintf(" (%d: %.40q)", len(users), users[:min(len(users), 10)])
		}
	}
	c.add(FindingLimit, "%s are bound by no policy on the ledger: with permission they can use the default exchange, the trace and anyone's MQTT client id", who)
	c.add(FindingLimit, "the MQTT client id of an internal user is protected by its subscriptions alone: while it has no subscription, any subject can take the id and throw it off")
}

func (c *checker) firehose(ctx context.Context) {
	switch on, err := c.management.Tracing(ctx); {
	case err != nil:
		c.add(FindingProblem, "%v", err)
	case !on:
		c.add(FindingProblem, "tracing is off, so nothing would be seen: run `rabbitmqctl trace_on` for the vhost %q", c.endpoint.Vhost())
	case len(c.Exchanges) > 0:
		c.add(FindingSeen, "publishes to the listed exchanges only, with the publisher's user")
	default:
		c.add(FindingSeen, "every publish in the vhost, with the publisher's user")
	}
	c.add(FindingMissed, "any copy that the broker loses: a publisher's confirm does not cover the firehose, and the loss leaves no sign")
	c.add(FindingUnknown, "whether tracing survives a restart: it does only with trace_vhosts in advanced.config")
	c.add(FindingSideEffect, "the broker copies every publish and delivery, and reports publishes that are later rolled back")
}

func (c *checker) bound(ctx context.Context) {
	c.add(FindingMissed, "the default exchange and direct reply-to, which only the firehose sees")
	c.add(FindingSideEffect, "every tapped message has a route, so none is returned to a publisher that set mandatory, or goes to an alternate exchange")
	c.add(FindingSideEffect, "publishers' confirms also wait for the tap's queue")
	if c.management == nil {
		c.add(FindingUnknown, "other exchanges, alternate exchanges and policies: give the management API's URL to see them")
		return
	}
	exchanges, err := c.management.Exchanges(ctx)
	var bindings []management.Binding
	if err == nil {
		bindings, err = c.management.Bindings(ctx, "")
	}
	if err != nil {
		c.add(FindingProblem, "%v", err)
		return
	}
	for _, x := range exchanges {
		if x.Name != "" && !x.Internal {
			c.exchange(x, bindings)
		}
	}
}

func (c *checker) exchange(x management.Exchange, bindings []management.Binding) {
	var unseen []string
	configured := c.configured()
	for _, b := range bindings {
		if b.Source == x.Name && !slices.Contains(configured, binding{x.Name, b.Key}) && !slices.Contains(unseen, b.Key) {
			unseen = append(unseen, b.Key)
		}
	}
	_, listed := c.exchanges[x.Name]
	switch followed := c.follows(x) && seesAll(x.Type); {
	case followed:
		c.add(FindingSeen, "all of the %s exchange %q, which is followed", x.Type, x.Name)
	case !listed:
		if builtInKinds[x.Name] == "" || len(unseen) > 0 { // The built-in ones are often unused.
			c.add(FindingMissed, "the %s exchange %q, which is not tapped", x.Type, x.Name)
		}
		return
	case x.Type == "direct" && len(unseen) > 0:
		c.add(FindingMissed, "the keys %q of the direct exchange %q, which others have bound", unseen, x.Name)
	}
	if alternate := asText(x.Arguments["alternate-exchange"]); alternate != "" {
		c.add(FindingSideEffect, "the alternate exchange %q stops getting what nobody else takes from %q", alternate, x.Name)
	}
}

func (c *checker) policies(ctx context.Context) {
	policies, err := c.management.Policies(ctx)
	if err != nil {
		c.add(FindingUnknown, "whether a policy limits the tap's queue (reading policies needs the policymaker tag): %v", err)
	}
	for _, p := range policies {
		pattern, err := regexp.Compile(p.Pattern)
		if err != nil {
			c.add(FindingUnknown, "whether the policy %q applies to the tap's queue", p.Name)
			continue
		}
		applies := p.ApplyTo == "all" || p.ApplyTo == "queues" || p.ApplyTo == c.queueType()+"_queues"
		for _, limit := range []string{"max-length", "max-length-bytes", "message-ttl", "expires", "delivery-limit"} {
			if value, set := p.Definition[limit]; set && applies && pattern.MatchString(c.inbox) {
				c.add(FindingProblem, "the policy %q sets %s to %v for the tap's queue, which can drop messages unseen: exempt the queue", p.Name, limit, value)
			}
		}
		for _, x := range c.Exchanges {
			if alternate := asText(p.Definition["alternate-exchange"]); alternate != "" && !c.Firehose && pattern.MatchString(x.Name) {
				c.add(FindingSideEffect, "the alternate exchange %q stops getting what nobody else takes from %q", alternate, x.Name)
			}
		}
	}
}
