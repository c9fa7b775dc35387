package guard_test

import (
	"errors"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/guard"
)

// stated reports whether `foil tap check` names a limit.
func (r rig) stated(text string) bool {
	findings, err := tap.Check(r.Context(), tap.Source{URL: r.shared.AMQP, Management: r.shared.Management, Exchanges: []tap.Exchange{{Name: "amq.topic"}}})
	r.must(err)
	return slices.ContainsFunc(findings, func(f tap.Finding) bool { return f.Kind == tap.FindingLimit && strings.Contains(f.Text, text) })
}

func widePatterns(r rig) {
	r.agree("recycler", reading("factory/wide/+/level"))
	lab := r.keyed("recycler/wide")
	for _, exchange := range []string{"amq.topic", "events"} {
		r.do(r.shared, lab, declare(""), bind("", exchange, "factory.wide.*.level"), bind("", exchange, "factory.wide.4.level"), bind("", exchange, "recycler.#"))
		for _, key := range []string{"#", "*.wide.4.level", "factory.#", "factory.wide.#", "factory.wide.*.*", "factory.wide.#.level", "#.recycler", ""} {
			r.refused(r.shared, lab, declare(""), bind("", exchange, key))
		}
	}
	r.refused(r.shared, lab, declareExchange("recycler.wide", "fanout"), bindExchange("recycler.wide", "amq.topic", "#"))
	for _, filter := range []string{"#", "+/wide/4/level", "factory/wide/#"} {
		if r.session(r.shared, mqttURL(r.shared), lab, "wide").subscribe(filter) == nil {
			r.Errorf("subscribed to %s", filter)
		}
	}
	// On these RabbitMQ would ask about no topic at all.
	for _, exchange := range []string{"amq.fanout", "amq.direct", "amq.headers", "mistaken"} {
		r.refused(r.shared, lab, declare(""), bind("", exchange, "recycler.x"))
	}
	r.refused(r.shared, lab, func(c *amqp.Channel) error { return c.ExchangeDelete("events", false, false) })
}

func defaultExchange(r rig) {
	press, lorry := r.keyed("factory/default"), r.keyed("carrier/default")
	r.must(r.try(r.shared, press, declare("factory.default")))
	r.refused(r.shared, lorry, publish("", "factory.default"))
	r.refused(r.shared, lorry, declare("carrier.default", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "factory.default"}))
	r.denied(lorry.name, "reaches every queue")
	r.refused(r.plant, old(3).user, publish("", "history"))
	r.must(r.try(r.shared, press, get("factory.default")))
}

func ccKeys(r rig) {
	press, lorry := r.keyed("factory/cc"), r.keyed("carrier/cc")
	r.must(r.try(r.shared, press, declare("factory.cc"), bind("factory.cc", "amq.topic", "factory.cc")))
	for _, header := range []string{"CC", "BCC"} {
		copied := publish("amq.topic", "carrier.cc", amqp.Table{header: []any{"factory.cc"}})
		if r.shared.Major >= 4 {
			r.refused(r.shared, lorry, copied)
		} else {
			r.must(errors.Join(r.try(r.shared, lorry, copied), r.try(r.shared, press, get("factory.cc", "carrier.cc"))))
		}
	}
	if stated := r.stated("CC"); stated != (r.shared.Major < 4) {
		r.Errorf("on RabbitMQ %d, the limit is stated: %t", r.shared.Major, stated)
	}
}

func anothersClientID(r rig) {
	press, sibling, lorry := r.keyed("factory/owner"), r.keyed("factory/sibling"), r.keyed("carrier/client")
	d := r.session(r.shared, mqttURL(r.shared), press, "press", "factory/owner/#")
	internal := r.session(r.shared, mqttURL(r.shared), operator, "operator", "factory/owner/#")
	turnedAway := func(u user, id, reason string) {
		r.Helper()
		if _, err := connect(r.shared, mqttURL(r.shared), u, id); err == nil {
			r.Errorf("%s connected as %q", u.name, id)
		}
		r.denied(u.name, reason)
	}
	turnedAway(sibling, "press", "belongs to another subject")
	turnedAway(lorry, "press", "belongs to another subject")
	turnedAway(lorry, "press\n", "cannot be part of a queue's name")
	turnedAway(lorry, "factory.future", "are that member's")
	turnedAway(lorry, "operator", "bound to what carrier/client may not read")
	r.refused(r.shared, lorry, get(sessionQueue("press")))
	r.refused(r.shared, lorry, declare(sessionQueue("future")))
	// Before 3.12 an id throws off its twin in any vhost.
	if _, err := connect(r.plant, mqttURL(r.plant), sibling, "press"); (err == nil) != (r.shared.Major >= 4) {
		r.Errorf("the same id in another vhost: %v", err)
	}
	r.must(errors.Join(r.try(r.shared, press, publish("amq.topic", "factory.owner.1")), d.expect("factory/owner/1"), internal.expect("factory/owner/1")))
	if !r.stated("no subscription") {
		r.Error("the limit on internal users' client ids is not stated")
	}

	owned := guard.Ownership{Vhost: "shared", Kind: "client", Name: "press", Owner: press.name}
	if all, err := r.config.Owners(""); !slices.Contains(all, owned) {
		r.Errorf("%v is not among the owners (%v)", owned, err)
	}
	r.must(r.config.Release("", owned))
	r.until("the old owner being cut off", func() bool { return !d.IsConnectionOpen() })
	if !r.session(r.shared, mqttURL(r.shared), sibling, "press").resumed {
		r.Error("the new owner did not get the session")
	}
}

func anothersQueue(r rig) {
	press, sibling, lorry := r.keyed("factory/queues"), r.keyed("factory/worker"), r.keyed("carrier/queues")
	// Not being exclusive, these have no protection from RabbitMQ.
	serverNamed := func(u user) (name string) {
		r.must(r.try(r.shared, u, func(c *amqp.Channel) error {
			q, err := c.QueueDeclare("", true, false, false, false, nil)
			name = q.Name
			return err
		}))
		return name
	}
	r.must(r.try(r.shared, press, declare("factory.private"), declare("factory.work")))
	r.must(r.try(r.shared, operator, declare("audit"), declare("foil-tap-1"), declare("factory.legacy"), bind("factory.legacy", "amq.topic", "#")))
	for _, queue := range []string{"factory.private", serverNamed(press), serverNamed(operator), "audit", "foil-tap-1", "factory.legacy"} {
		for _, u := range []user{sibling, lorry} {
			r.refused(r.shared, u, get(queue))
			r.refused(r.shared, u, func(c *amqp.Channel) error { _, err := c.QueueDelete(queue, false, false, false); return err })
		}
	}
	r.refused(r.shared, lorry, declare("factory.future"))
	r.refused(r.shared, lorry, get("factory.work"))
	r.must(r.try(r.shared, sibling, declare("factory.work"), get("factory.work"), declare("foil-tap-2")))
}

func internalUserNames(r rig) {
	// A password line can give a device any name, and a member's admin has the member's.
	posing := user{name: "historian"}
	r.editPasswords(func(users login.Users) {
		var hash login.Hash
		posing.password, hash = login.NewPassword()
		r.must(users.Set(posing.name, login.User{Subject: old(0).subject, Hash: hash}))
	})
	token, err := login.Token(r.ledger.Admin("carrier"), brokerName, patience)
	r.must(err)
	r.addInternalUser(r.shared, user{name: "carrier", password: "its own"}, "^$")
	for _, u := range []user{posing, {name: "carrier", password: token}} {
		r.refused(r.shared, u)
		r.denied(u.name, guard.DenyInternalUser)
	}
	r.refused(r.shared, user{name: "guest", password: token})

	// The internal user goes on under its own permissions, as `foil tap check` says.
	r.must(r.try(r.plant, user{name: "historian", password: "old"}, publish("", "history"), get("history", "history")))
	if !r.stated(`"historian"`) {
		r.Error("the internal users are not reported")
	}
}

func traceExchange(r rig) {
	admin := r.keyed("factory/trace")
	for _, exchange := range []string{"amq.rabbitmq.trace", "amq.rabbitmq.log", "amq.rabbitmq.event"} {
		r.refused(r.shared, admin, declare(""), bind("", exchange, "factory.#"))
		r.refused(r.plant, admin, declare(""), bind("", exchange, "#"))
	}
	r.refused(r.plant, admin, declareExchange("copy", "fanout"), bindExchange("copy", "amq.rabbitmq.trace", "#"))
	r.denied(admin.name, "everyone's traffic")
	r.must(r.try(r.shared, operator, declare(""), bind("", "amq.rabbitmq.trace", "#")))
}

// deadLetters tries the ways into amq.topic on which RabbitMQ asks about no topic.
func deadLetters(r rig) {
	lorry, other := r.keyed("carrier/letters"), r.keyed("carrier/exclusive")
	to := func(key string) amqp.Table {
		return amqp.Table{"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": key}
	}
	r.must(r.try(r.shared, lorry, declare("carrier.retry", to("carrier.again")), declare("carrier.forge", to("factory.orders")),
		declare("carrier.any", amqp.Table{"x-dead-letter-exchange": "amq.topic"}),
		declareExchange("carrier.spill", "direct", amqp.Table{"alternate-exchange": "amq.topic"}),
		declareExchange("carrier.pipe", "fanout"), bindExchange("events", "carrier.pipe", "")))
	locked, _ := r.stay(r.shared, other, exclusive("carrier.locked", to("factory.orders")))
	for _, queue := range []string{"carrier.forge", "carrier.any", "carrier.locked"} {
		r.gone(r.shared, "queue", queue)
	}
	r.gone(r.shared, "exchange", "carrier.spill")
	r.bound(r.shared, "events")
	if !r.exists(r.shared, "queue", "carrier.retry") || !r.stated("dead-letter") {
		r.Error("a rightful queue went, or the limit is not stated")
	}
	_ = locked.Close()
}
