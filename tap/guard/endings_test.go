package guard_test

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

func termination(r rig) {
	id := r.agree("recycler", reading("factory/slag/#"))
	press, bystander := r.keyed("factory/slag"), r.keyed("recycler/bystander")
	lab, analyst, tablet := r.keyed("recycler/slag"), r.keyed("recycler/analyst"), r.keyed("recycler/tablet")
	queue, slag := topic.AgreementQueue(id), "factory.slag.#"
	source := r.publishing(r.shared, press, "amq.topic", "factory.slag.1")
	own := r.publishing(r.shared, bystander, "amq.topic", "recycler.slag")
	consumers := []*stream{
		r.consuming(r.shared, lab, queue),
		r.consuming(r.shared, analyst, "", declare(""), bind("", "amq.topic", slag)),
		r.consuming(r.shared, analyst, "recycler.slag", declare("recycler.slag"), bind("recycler.slag", "amq.topic", slag)),
		r.consuming(r.shared, analyst, "recycler.second", declareExchange("recycler.first", "fanout"), bindExchange("recycler.first", "amq.topic", slag),
			declare("recycler.second"), bind("recycler.second", "recycler.first", "")),
	}
	r.do(r.shared, analyst, declare("recycler.mixed"), bind("recycler.mixed", "amq.topic", slag), bind("recycler.mixed", "amq.topic", "recycler.own"))
	// One session is away with messages waiting, and two have been resumed.
	var resumed []*device
	for id, address := range map[string]string{"away": "", "tcp": mqttURL(r.shared), "web": r.shared.WebMQTT} {
		r.session(r.shared, mqttURL(r.shared), tablet, id, "factory/slag/#").leave()
		if address != "" {
			d := r.session(r.shared, address, tablet, id)
			r.must(d.expect("factory/slag/1"))
			resumed = append(resumed, d)
		}
	}
	r.flowing(consumers...)

	r.submit("factory", contracts.Terminate{Agreement: id})
	start := time.Now()
	r.cutOff(consumers...)
	for _, d := range resumed {
		r.until("a resumed session being cut off", func() bool { return !d.IsConnectionOpen() })
	}
	for _, name := range []string{queue, "recycler.slag", sessionQueue("away"), sessionQueue("tcp"), sessionQueue("web")} {
		r.gone(r.shared, "queue", name)
	}
	r.bound(r.shared, "recycler.first")
	r.bound(r.shared, "recycler.mixed", "recycler.own")
	r.inTime(start)

	r.eventually("starting a new session", func() error {
		d, err := connect(r.shared, mqttURL(r.shared), tablet, "away")
		if err == nil && (d.resumed || d.subscribe("factory/slag/#") == nil) {
			r.Error("the session came back")
		}
		return err
	})
	r.denied(tablet.name, "was terminated")
	r.flowing(source, own)
}

func revocation(r rig) {
	stolen, spare := r.keyed("factory/revoked"), r.keyed("factory/revoked")
	// A key that logs in under a name of its own is not touched by another's end.
	apart := r.keyed("factory/revoked")
	apart.name += "@" + apart.key.ID().String()
	thief, other := r.publishing(r.shared, stolen, "amq.topic", "factory.revoked.1"), r.publishing(r.shared, apart, "amq.topic", "factory.revoked.2")
	listener := r.consuming(r.shared, stolen, "factory.revoked", declare("factory.revoked"), bind("factory.revoked", "amq.topic", "factory.revoked.*"))
	session := r.session(r.shared, mqttURL(r.shared), stolen, "revoked", "factory/revoked/#")
	r.flowing(thief, other, listener)

	_, err := r.members["factory"].RevokeKey(r.Context(), stolen.key.ID(), "stolen")
	r.must(err)
	start := time.Now()
	r.cutOff(thief, listener)
	r.until("the session being cut off", func() bool { return !session.IsConnectionOpen() })
	r.gone(r.shared, "queue", sessionQueue("revoked"))
	r.inTime(start)

	r.refused(r.shared, stolen)
	r.denied(stolen.name, "revoked")
	r.do(r.shared, spare, publish("amq.topic", "factory.revoked.1"))
	r.bound(r.shared, "factory.revoked", "factory.revoked.*")
	r.flowing(other)
}

func suspension(r rig) {
	id := r.agree("recycler", reading("factory/paused/#"))
	queue, press, lab := topic.AgreementQueue(id), r.keyed("factory/paused"), r.keyed("recycler/paused")
	r.bound(r.shared, queue, "factory.paused.#")
	conn, _ := r.stay(r.shared, lab, get(queue))
	r.must(r.try(r.shared, press, publish("amq.topic", "factory.paused.before")))

	r.submit("factory", contracts.Suspend{Agreement: id})
	start := time.Now()
	r.until("the consumer being cut off", conn.IsClosed)
	r.bound(r.shared, queue)
	r.inTime(start)
	r.must(r.try(r.shared, press, publish("amq.topic", "factory.paused.during")))
	r.refusedBecause(lab, get(queue), "suspended by factory")

	r.submit("factory", contracts.Resume{Agreement: id})
	r.bound(r.shared, queue, "factory.paused.#")
	r.do(r.shared, lab, get(queue, "factory.paused.before"), get(queue))
}

func expiry(r rig) {
	press, lab := r.keyed("factory/brief"), r.keyed("recycler/brief")
	terms := reading("factory/brief/#")
	id := r.agree("recycler", terms)
	queue := topic.AgreementQueue(id)
	r.bound(r.shared, queue, "factory.brief.#")
	conn, channel := r.stay(r.shared, lab, get(queue))
	r.must(r.try(r.shared, press, publish("amq.topic", "factory.brief.1"), publish("amq.topic", "factory.brief.2")))

	// A short agreement could run out before a busy machine got this far, so a long one is cut short.
	r.eventually("bringing the end forward", func() error {
		terms.To, terms.Purpose, terms.Until = []string{"recycler"}, "testing", time.Now().Add(3*time.Second).UTC().Truncate(time.Second)
		_, err := r.members["factory"].Submit(r.Context(), contracts.Amend{Agreement: id, Terms: terms})
		if err == nil {
			_, err = r.members["recycler"].Accept(r.Context(), id, terms, 0)
		}
		return err
	})
	if r.bound(r.shared, queue); time.Now().Before(terms.Until) {
		r.Error("the inflow stopped early")
	}
	r.inTime(terms.Until)

	r.must(r.try(r.shared, press, publish("amq.topic", "factory.brief.late")))
	r.must(get(queue, "factory.brief.1")(channel))
	r.must(r.try(r.shared, lab, get(queue, "factory.brief.2"), get(queue)))
	r.refused(r.shared, lab, declare(""), bind("", "amq.topic", "factory.brief.#"))
	if conn.IsClosed() {
		r.Error("the consumer was cut off while it drained")
	}
}

func exhaustion(r rig) {
	terms := reading("factory/metered/#")
	terms.Quota, terms.Observer, terms.Unsigned = 1, "factory", true
	id := r.agree("recycler", terms)
	queue, press, lab := topic.AgreementQueue(id), r.keyed("factory/metered"), r.keyed("recycler/metered")
	r.bound(r.shared, queue, "factory.metered.#")
	r.do(r.shared, lab, declare("recycler.metered"), bind("recycler.metered", "amq.topic", "factory.metered.*"))
	r.must(r.try(r.shared, press, publish("amq.topic", "factory.metered.paid")))

	delivery := entry.Sighting("factory/metered/paid", []byte("factory.metered.paid"), "", time.Now())
	delivery.Agreement, delivery.Number = id, 1
	_, err := r.members["factory"].Log(r.Context(), delivery)
	r.must(err)
	start := time.Now()
	r.bound(r.shared, queue)
	r.bound(r.shared, "recycler.metered")
	r.inTime(start)
	r.must(r.try(r.shared, press, publish("amq.topic", "factory.metered.unpaid")))
	for _, name := range []string{queue, "recycler.metered"} {
		r.do(r.shared, lab, get(name, "factory.metered.paid"))
		r.do(r.shared, lab, get(name))
	}

	r.submit("factory", contracts.TopUp{Agreement: id, Messages: 5})
	r.bound(r.shared, queue, "factory.metered.#")
	r.bound(r.shared, "recycler.metered", "factory.metered.*")
}

func newPolicy(r rig) {
	queue := topic.AgreementQueue(r.agree("carrier", reading("factory/secret/#")))
	press, lorry := r.keyed("factory/secret"), r.keyed("carrier/secret")
	source := r.publishing(r.shared, press, "amq.topic", "factory.secret.1")
	consumers := []*stream{
		r.consuming(r.shared, lorry, queue),
		r.consuming(r.shared, lorry, "carrier.secret", declare("carrier.secret"), bind("carrier.secret", "amq.topic", "factory.secret.1")),
	}
	r.flowing(consumers...)

	r.submit("factory", contracts.PublishPolicy{Name: "secret", Source: `package access

deny contains "not for carriers" if {
	input.member.name == "carrier"
	matches("factory/secret/#")
}
`})
	start := time.Now()
	r.cutOff(consumers...)
	r.bound(r.shared, queue)
	r.gone(r.shared, "queue", "carrier.secret")
	r.inTime(start)
	r.refusedBecause(lorry, get(queue), "not for carriers")
	r.flowing(source)

	r.submit("factory", contracts.PublishPolicy{Name: "secret"})
	r.bound(r.shared, queue, "factory.secret.#")
}

// veryManyPermits ends a right that the guard had no room to remember by itself.
func veryManyPermits(r rig) {
	scanner := r.keyed("auditor/scanner")
	r.stay(r.shared, scanner, func(c *amqp.Channel) error {
		for i := range 1024 {
			if err := c.Publish("amq.topic", fmt.Sprint("auditor.parcels.", i), false, false, amqp.Publishing{}); err != nil {
				return err
			}
		}
		return publish("amq.topic", "auditor.parcels.last")(c)
	})
	busy := r.publishing(r.shared, scanner, "amq.topic", "auditor.letters")
	r.flowing(busy)
	r.submit("auditor", contracts.SetSubject{Subject: scanner.name, Scope: []string{"auditor/parcels/#"}})
	r.cutOff(busy)
}

// costlyPolicy has a consumer try to keep the enforcer too busy to cut it off.
func costlyPolicy(r rig) {
	id := r.agree("auditor", reading("factory/costly/#"))
	press, staller, reader := r.keyed("factory/costly"), r.keyed("auditor/staller"), r.keyed("auditor/reader")
	_, channel := r.stay(r.shared, staller, declare("auditor.ballast"))
	r.publishing(r.shared, press, "amq.topic", "factory.costly.1")
	consumer := r.consuming(r.shared, reader, "auditor.costly", declare("auditor.costly"), bind("auditor.costly", "amq.topic", "factory.costly.#"))
	r.flowing(consumer)

	// It denies nothing, and is cheap enough for one decision to be in time under the race detector.
	r.submit("auditor", contracts.PublishPolicy{Name: "costly", Source: `package access

n := [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]

deny if {
	input.subject.name == "auditor/staller"
	some a in n
	some b in n
	some c in n
	some d in [0, 1]
	a == 10
}
`})
	bindings := 0
	for ; !strings.Contains(r.log.String(), `on="vhost shared" error="decisions about the resources of [\"auditor\"] take too long`); bindings++ {
		if r.must(bind("auditor.ballast", "amq.topic", fmt.Sprint("auditor.ballast.", bindings))(channel)); bindings == 10_000 {
			r.Fatal("the operator was never told")
		}
	}
	r.submit("factory", contracts.Terminate{Agreement: id})
	start := time.Now()
	r.cutOff(consumer)
	r.gone(r.shared, "queue", "auditor.costly")
	r.inTime(start)

	// What there was no time to judge is left as it was.
	if left := len(r.keys(r.shared, "auditor.ballast")); left != bindings {
		r.Errorf("%d of %d bindings are left", left, bindings)
	}
	r.submit("auditor", contracts.PublishPolicy{Name: "costly"})
	r.shared.API(r, http.MethodDelete, "queues/shared/auditor.ballast", nil, nil)
}
