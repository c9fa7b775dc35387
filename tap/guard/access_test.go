package guard_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/oidctest"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy/login"
)

func rabbitHash(password string) string {
	sum := sha256.Sum256([]byte("salt" + password))
	return base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))
}

func agreementGivesAccess(r rig) {
	press, lab, lorry := r.keyed("factory/bins"), r.keyed("recycler/bins"), r.keyed("carrier/bins")
	r.refused(r.shared, lab, declare(""), bind("", "amq.topic", "factory.bins.#"))
	r.denied(lab.name, `read "factory.bins.#"`, "recycler has no agreement")
	for _, address := range []string{mqttURL(r.shared), r.shared.WebMQTT} {
		if r.session(r.shared, address, lab, "bins").subscribe("factory/bins/#") == nil {
			r.Errorf("subscribed at %s with no agreement", address)
		}
	}

	queue := topic.AgreementQueue(r.agree("recycler", reading("factory/bins/#")))
	r.bound(r.shared, queue, "factory.bins.#")
	_, own := r.stay(r.shared, lab, declare(""), bind("", "amq.topic", "factory.bins.*"))
	web := r.session(r.shared, r.shared.WebMQTT, lab, "bins", "factory/bins/#")
	var heard bytes.Buffer
	sub := r.mosquitto("mosquitto_sub", r.shared, lab, "-i", "bins-sub", "-t", "factory/bins/+", "-C", "1", "-W", "60")
	sub.Stdout = &heard
	r.must(sub.Start())
	r.bound(r.shared, sessionQueue("bins-sub"), "factory.bins.*")
	r.must(r.mosquitto("mosquitto_pub", r.shared, press, "-t", "factory/bins/4", "-m", "full").Run())
	r.must(errors.Join(sub.Wait(), web.expect("factory/bins/4"), get("", "full")(own), r.try(r.shared, lab, get(queue, "full"))))
	if heard.String() != "full\n" {
		r.Errorf("mosquitto_sub printed %q", &heard)
	}

	// It is a right of one member, to read.
	r.refused(r.shared, lorry, get(queue))
	r.refused(r.shared, press, get(queue))
	r.refused(r.shared, lab, publish("amq.topic", "factory.bins.4"))
	r.refused(r.shared, lab, bind(queue, "amq.topic", "recycler.#"))
	r.refused(r.shared, lab, declare(queue))

	// The queue is bounded, at no cost to the publisher, and comes back if it is deleted.
	var flood []act
	for i := range 60 {
		flood = append(flood, publish("amq.topic", fmt.Sprint("factory.bins.", i)))
	}
	r.must(errors.Join(r.try(r.shared, press, flood...), r.try(r.shared, lab, get(queue, "factory.bins.10"))))
	r.shared.API(r, http.MethodDelete, "queues/shared/"+queue, nil, nil)
	r.do(r.shared, lab, get(queue))
}

func agents(r rig) {
	planner, bidder := r.keyed("factory/planner"), r.keyed("carrier/bidder")
	r.do(r.shared, planner, declareExchange("factory.calls", "fanout"), declareExchange("factory.bids", "direct"),
		declare("factory.planner"), bind("factory.planner", "factory.bids", "bid"), declare("factory.jobs"))
	r.refused(r.shared, bidder, declare("carrier.calls"), bind("carrier.calls", "factory.calls", ""))
	r.refused(r.shared, bidder, publish("factory.bids", "bid"))
	r.refused(r.shared, bidder, get("factory.jobs"))

	hear := r.agree("carrier", contracts.Terms{Exchanges: []string{"factory/calls"}, Queues: []string{"factory/jobs"}})
	speak := r.agree("carrier", contracts.Terms{Exchanges: []string{"factory/bids"}, Publish: true})
	r.do(r.shared, bidder, bind("carrier.calls", "factory.calls", ""), get("factory.jobs"),
		declareExchange("carrier.out", "fanout"), bindExchange("factory.bids", "carrier.out", "push"),
		// The management API cannot name the key null.
		declare("carrier.mixed"), bind("carrier.mixed", "carrier.out", "own"), bind("carrier.mixed", "factory.calls", "null"))
	r.must(r.try(r.shared, planner, publish("factory.calls", "call")))
	r.must(r.try(r.shared, bidder, get("carrier.calls", "call"), publish("carrier.out", "bid")))
	r.must(r.try(r.shared, planner, get("factory.planner", "bid")))
	r.refused(r.shared, bidder, declareExchange("factory.calls", "fanout"))
	bidding := r.publishing(r.shared, bidder, "factory.bids", "other")

	r.submit("factory", contracts.Terminate{Agreement: hear})
	r.gone(r.shared, "queue", "carrier.calls")
	r.gone(r.shared, "queue", "carrier.mixed")
	r.cutOff(bidding)
	r.bound(r.shared, "factory.bids", "push")
	r.submit("factory", contracts.Terminate{Agreement: speak})
	r.bound(r.shared, "factory.bids")
	r.bound(r.shared, "factory.planner", "bid")
}

func relayed(r rig) {
	terms := reading("factory/relayed/#")
	terms.Rules = []byte(`{"keep":["level"]}`)
	id := r.agree("recycler", terms)
	relay, lab := r.keyed("factory/relay"), r.keyed("recycler/relayed")
	queue, prefix := topic.AgreementQueue(id), fmt.Sprint("recycler.agreements.", id)
	r.bound(r.shared, queue, prefix+".#")
	r.refused(r.shared, lab, declare(""), bind("", "amq.topic", "factory.relayed.#"))
	r.must(r.try(r.shared, relay, publish("amq.topic", "factory.relayed.1"), publish("amq.topic", prefix+".factory.relayed.1")))
	r.must(r.try(r.shared, lab, get(queue, prefix+".factory.relayed.1"), get(queue)))
}

func logins(r rig) {
	press := r.keyed("factory/logins")
	elsewhere, err := login.Token(press.key, "other.example", time.Minute)
	r.must(err)
	r.refused(r.shared, user{name: press.name, password: elsewhere})
	r.denied(press.name, "another broker")
	r.refused(r.shared, user{name: "factory", password: press.password})
	r.refused(r.shared, user{name: "hunter2", password: "hunter3"})
	r.denied("", "wrong user name or password")
	r.refused(r.rabbit, press)
	r.denied(press.name, "not in the guard's settings")

	person := user{name: "factory/6f1c", password: r.idp.Token(r, oidctest.User{ID: "6f1c"}, oidctest.Client, time.Now().Add(time.Hour))}
	r.refused(r.shared, person)
	r.submit("factory", contracts.SetSubject{Subject: person.name, Roles: []string{"engineer"}})
	r.do(r.shared, person, publish("amq.topic", "factory.logins"))

	meter := user{name: "simple"}
	r.editPasswords(func(users login.Users) {
		var hash login.Hash
		meter.password, hash = login.NewPassword()
		r.must(users.Set(meter.name, login.User{Subject: press.name, Hash: hash}))
	})
	busy, channel := r.stay(r.shared, meter)
	r.editPasswords(func(users login.Users) {
		// A slip in the file stops logins, and not those who are in.
		r.must(os.WriteFile(filepath.Join(r.dir, "passwords"), []byte("oops\n"), 0o600))
		r.refused(r.shared, meter)
		r.must(publish("amq.topic", "factory.logins")(channel))
		delete(users, meter.name)
	})
	r.until("the removal of a password cutting its user off", busy.IsClosed)
}

// federation has a link from another vhost log in as a broker elsewhere would.
func federation(r rig) {
	press, link, lorry := r.keyed("factory/federated"), r.keyed("carrier/link"), r.keyed("carrier/federated")
	r.refused(r.shared, lorry, declare("federation: amq.topic -> elsewhere"))
	id := r.agree("carrier", reading("factory/federated/#"))
	r.do(r.shared, link, declare(""), bind("", "amq.topic", "factory.federated.#"))

	depot := r.rabbit.NewVhost(r, "depot")
	r.do(depot, operator, declare("arrivals"), bind("arrivals", "amq.topic", "factory.federated.#"))
	depot.API(r, http.MethodPut, "parameters/federation-upstream/depot/shared", map[string]any{"value": map[string]any{"uri": amqpURL(r.shared, link), "reconnect-delay": 1}}, nil)
	depot.API(r, http.MethodPut, "policies/depot/federate", map[string]any{
		"pattern": `^amq\.topic$`, "apply-to": "exchanges", "definition": map[string]string{"federation-upstream": "shared"},
	}, nil)
	r.publishing(r.shared, press, "amq.topic", "factory.federated.1")
	r.flowing(r.consuming(depot, operator, "arrivals"))

	r.submit("factory", contracts.Terminate{Agreement: id})
	r.until("nothing being bound upstream", func() bool {
		var bindings []map[string]any
		r.shared.API(r, http.MethodGet, "exchanges/shared/amq.topic/bindings/source", nil, &bindings)
		return !strings.Contains(fmt.Sprint(bindings), "factory.federated")
	})
	depot.API(r, http.MethodDelete, "vhosts/depot", nil, nil)
}

func ownVhost(r rig) {
	scada, guest := r.keyed("factory/scada"), r.keyed("auditor/visitor")
	r.must(r.try(r.plant, scada, declare("replies"), publish("", "replies"), get("replies", "replies"),
		bind("replies", "amq.fanout", ""), declare("all"), bind("all", "amq.topic", "Line.#.Temperature")))
	r.refused(r.plant, guest)
	r.denied(guest.name, "factory's own")

	queue := topic.AgreementQueue(r.agree("auditor", reading("factory/plant/Line/+")))
	r.bound(r.plant, queue, "Line.*")
	r.must(r.try(r.plant, scada, publish("amq.topic", "Line.7")))
	r.must(r.try(r.plant, guest, get(queue, "Line.7"), declare(""), bind("", "amq.topic", "Line.7")))
	for _, beyond := range []act{bind("", "amq.topic", "#"), bind("", "amq.fanout", ""), get("all"), publish("", "replies"), declare("mine")} {
		r.refused(r.plant, guest, declare(""), beyond)
	}
}

func audit(r rig) {
	r.stopGuard() // It logs the rest as it ends.
	var all strings.Builder
	for e, err := range r.members["auditor"].Query(r.Context(), api.Query{Kinds: []string{"decision"}}) {
		r.must(err)
		fmt.Fprintf(&all, "%s %s %s %s %s: %s\n", e.Outcome, e.Subject, e.Decision.Action, e.Decision.Resource, e.Decision.Code, e.Decision.Reason)
	}
	for _, want := range []string{
		"deny recycler/bins read factory/bins/# no-grant: recycler has no agreement",
		"permit recycler/bins read factory/bins/# agreement: agreement ",
		"permit factory/bins login broker:mq/example own: logged in by token",
		"deny factory/logins login broker:mq/example bad-login",
		"deny factory/meter-0 write factory/plant/Composition/Boiler out-of-scope: observed, not enforced",
	} {
		if !strings.Contains(all.String(), want) {
			r.Errorf("the ledger has no %q", want)
		}
	}
	denials, err := r.config.Denials()
	r.must(err)
	for _, secret := range []string{"hunter", "secret-", "eyJ"} {
		if strings.Contains(all.String()+r.log.String()+fmt.Sprint(denials), secret) {
			r.Errorf("%q is on the ledger, in the log or among the denials", secret)
		}
	}
}

// exclusive declares a named queue that only this connection can change.
func exclusive(queue string, arguments amqp.Table) act {
	return func(c *amqp.Channel) error {
		_, err := c.QueueDeclare(queue, false, false, true, false, arguments)
		return err
	}
}
