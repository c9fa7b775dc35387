package guard_test

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy/login"
)

// TestGuard takes one RabbitMQ through the life of a plant that adopts the guard.
// The broker runs on the settings that `foil broker config` prints.
func TestGuard(t *testing.T) {
	r := newRig(t)
	r.startGuard(true)
	r.rabbit.Start(t)
	r.shared, r.plant = r.rabbit.NewVhost(t, "shared"), r.rabbit.NewVhost(t, "plant")
	r.hall = r.rabbit.NewVhost(t, "hall")
	r.do(r.shared, operator, declareExchange("mistaken", "fanout"))
	r.installFleet()
	r.together(map[string]func(rig){"observing": observing})

	r.rabbit.Stop(t)
	r.startGuard(false)
	r.rabbit.Start(t)
	r.together(map[string]func(rig){
		"no agreement, no access": agreementGivesAccess,
		"termination":             termination,
		"revocation":              revocation,
		"suspension":              suspension,
		"expiry":                  expiry,
		"exhaustion":              exhaustion,
		"a new policy":            newPolicy,
		"very many permits":       veryManyPermits,
		"agents":                  agents,
		"markets":                 markets,
		"relayed terms":           relayed,
		"logins":                  logins,
		"federation":              federation,
		"own vhost":               ownVhost,
	})
	r.together(map[string]func(rig){
		"wide patterns":       widePatterns,
		"default exchange":    defaultExchange,
		"CC keys":             ccKeys,
		"another's client id": anothersClientID,
		"another's queue":     anothersQueue,
		"internal user names": internalUserNames,
		"trace exchange":      traceExchange,
		"dead letters":        deadLetters,
		"the listener":        listener,
		"a paused login":      pausedLogin,
		"password guessing":   guessing,
	})
	r.together(map[string]func(rig){"a costly policy": costlyPolicy})
	r.together(map[string]func(rig){"ledger outage": outage})
	r.together(map[string]func(rig){"restarts": restarts})
	r.together(map[string]func(rig){"audit": audit})
}

const (
	fleet = 400
	// veterans are the devices that start out as RabbitMQ's internal users.
	veterans = 10
)

// An old device has a name, a password, a client id and topics that know of no ledger.
type oldDevice struct {
	user
	subject, id, topic string
}

func old(i int) oldDevice {
	return oldDevice{
		user{name: fmt.Sprint("meter ", i), password: fmt.Sprint("secret-", i)},
		fmt.Sprint("factory/meter-", i), fmt.Sprint("BMS-", i), fmt.Sprint("Composition/BMS/", i),
	}
}

// installFleet gives each device a subject that is confined to its own topics, and
// takes the veterans' password hashes over from RabbitMQ.
func (r rig) installFleet() {
	var subjects []contracts.Body
	r.editPasswords(func(users login.Users) {
		for i := range fleet {
			d := old(i)
			subjects = append(subjects, contracts.SetSubject{Subject: d.subject, Scope: []string{"factory/plant/" + d.topic + "/#"}})
			hash := rabbitHash(d.password)
			if i < veterans {
				r.addInternalUser(r.plant, d.user, "^(amq.topic|mqtt-.*)$")
				var stored struct {
					Hash string `json:"password_hash"`
				}
				r.plant.API(r, http.MethodGet, fmt.Sprint("users/meter%20", i), nil, &stored)
				hash = stored.Hash
			}
			taken, err := login.RabbitMQHash(hash)
			r.must(cmp.Or(err, users.Set(d.name, login.User{Subject: d.subject, Hash: taken})))
		}
	})
	_, err := r.members["factory"].SubmitAll(r.Context(), subjects)
	r.must(err)
}

func observing(r rig) {
	for i := range veterans {
		d := old(i)
		r.session(r.plant, mqttURL(r.plant), d.user, d.id, d.topic+"/#").leave()
		r.do(r.plant, operator, publish("amq.topic", fmt.Sprintf("Composition.BMS.%d.waiting", i)))
	}
	first, historian := old(0), user{name: "historian", password: "old"}
	r.addInternalUser(r.plant, historian, ".*")

	// What worked before still does, and is reported.
	r.must(r.try(r.plant, historian, declare("history"), bind("history", "amq.topic", "Composition.Alarms.#")))
	r.denied(historian.name, "not in the password file")
	r.must(r.try(r.plant, first.user, publish("amq.topic", "Composition.Boiler")))
	r.denied(first.name, "Composition.Boiler", "out-of-scope")

	if answer := r.answer("/observe/resource", "username=historian&resource=novel"); answer != "allow" {
		r.Errorf("a question that the guard cannot read was answered with %q", answer)
	}

	if log := r.log.String(); strings.Contains(log, "code=error") {
		r.Error("a ruling failed, as when it waits for a broker that waits for it")
	}

	// Nothing more does, although the guard says yes to all.
	r.refused(r.plant, first.user, declare("history"))
	r.refused(r.plant, user{name: first.name, password: "wrong"})
	r.refused(r.plant, old(veterans).user)

	for i := range veterans {
		r.plant.API(r, http.MethodDelete, fmt.Sprint("users/meter%20", i), nil, nil)
	}
}

func outage(r rig) {
	id := r.agree("carrier", reading("factory/outage/#"))
	r.agree("carrier", contracts.Terms{Topics: []string{"factory/inbound/#"}, Publish: true})
	queue, press, lorry, gate := topic.AgreementQueue(id), r.keyed("factory/outage"), r.keyed("carrier/outage"), r.keyed("carrier/gate")
	r.session(r.shared, mqttURL(r.shared), lorry, "lorry", "carrier/own/#", "factory/outage/#").leave()
	r.bound(r.shared, queue, "factory.outage.#")
	r.do(r.shared, press, publish("amq.topic", "factory.outage.before"))
	// The guard's restart must not be taken for the end of a right.
	inside, across := r.publishing(r.shared, press, "amq.topic", "factory.own"), r.publishing(r.shared, gate, "amq.topic", "factory.inbound.1")

	r.must(r.ledger.StopNode(0))
	r.startGuard(false)

	// Nothing flows across members, and nothing is lost.
	r.cutOff(across)
	r.bound(r.shared, queue)
	r.bound(r.shared, sessionQueue("lorry"), "carrier.own.#")
	r.refused(r.shared, gate, publish("amq.topic", "factory.inbound.1"))
	r.denied(gate.name, "stale")
	r.do(r.shared, press, publish("amq.topic", "factory.outage.during"))

	var devices errgroup.Group
	devices.SetLimit(16)
	connected := make([]*device, fleet)
	for i := range fleet {
		devices.Go(func() (err error) {
			if connected[i], err = r.work(old(i), i < veterans); err != nil {
				return fmt.Errorf("device %d: %w", i, err)
			}
			return nil
		})
	}
	r.must(devices.Wait())
	r.refused(r.plant, old(1).user, publish("amq.topic", "Composition.BMS.2.reading"))
	r.flowing(inside)

	r.startGuard(false) // With what parked bindings it has on disk.
	r.must(r.ledger.StartNode(0))
	r.bound(r.shared, queue, "factory.outage.#")
	r.bound(r.shared, sessionQueue("lorry"), "carrier.own.#", "factory.outage.#")
	r.do(r.shared, press, publish("amq.topic", "factory.outage.after"))
	r.must(r.try(r.shared, lorry, get(queue, "factory.outage.before", "factory.outage.after")))
	d := r.session(r.shared, mqttURL(r.shared), lorry, "lorry")
	r.must(cmp.Or(d.expect("factory/outage/before"), d.expect("factory/outage/after")))
	for i, d := range connected {
		if !d.IsConnectionOpen() {
			r.Errorf("device %d was disconnected", i)
		}
		d.Disconnect(0)
	}
}

// work has a device connect and hear its own reading. A veteran first gets what its session kept.
func (r rig) work(o oldDevice, veteran bool) (*device, error) {
	d, err := connect(r.plant, mqttURL(r.plant), o.user, o.id)
	switch {
	case err != nil:
	case d.resumed != veteran:
		err = errors.New("the session is not as it was left")
	case veteran:
		err = d.expect(o.topic + "/waiting")
	default:
		err = d.subscribe(o.topic + "/#")
	}
	if err == nil {
		err = finish(d.Publish(o.topic+"/reading", 1, false, "21"))
	}
	if err == nil {
		err = d.expect(o.topic + "/reading")
	}
	return d, err
}

func restarts(r rig) {
	ending, lasting := r.agree("recycler", reading("factory/ending/#")), r.agree("recycler", reading("factory/lasting/#"))
	lab, stolen := r.keyed("recycler/restarts"), r.keyed("factory/restarts")
	r.session(r.shared, mqttURL(r.shared), lab, "restarts", "factory/ending/#").leave()
	r.do(r.shared, operator, declare("recycler.unmanaged"), bind("recycler.unmanaged", "amq.topic", "factory.ending.#"))
	r.bound(r.shared, topic.AgreementQueue(ending), "factory.ending.#")
	r.bound(r.shared, topic.AgreementQueue(lasting), "factory.lasting.#")
	thief := r.publishing(r.shared, stolen, "amq.topic", "factory.restarts")

	// A key is revoked while the guard is away.
	r.stopGuard()
	_, err := r.members["factory"].RevokeKey(r.Context(), stolen.key.ID(), "stolen")
	r.must(err)
	r.refused(r.shared, lab)
	r.do(r.shared, operator, publish("amq.topic", "factory.lasting.1"))
	r.flowing(thief)
	r.startGuard(false)
	r.cutOff(thief)

	// Agreements end and begin while the broker is away.
	r.rabbit.Stop(r)
	r.submit("factory", contracts.Terminate{Agreement: ending})
	begun := r.agree("recycler", reading("factory/begun/#"))
	r.rabbit.Start(r)
	r.gone(r.shared, "queue", topic.AgreementQueue(ending))
	r.gone(r.shared, "queue", sessionQueue("restarts"))
	r.bound(r.shared, topic.AgreementQueue(begun), "factory.begun.#")
	r.do(r.shared, lab, get(topic.AgreementQueue(lasting), "factory.lasting.1"))

	// Who owns what has outlasted both, and what is not the guard's is as it was.
	if _, err := connect(r.plant, mqttURL(r.plant), old(1).user, old(2).id); err == nil {
		r.Error("a device got in under another's client id")
	}
	r.denied(old(1).name, old(2).id, "taken")
	r.bound(r.shared, "recycler.unmanaged", "factory.ending.#")
	r.bound(r.plant, "history", "Composition.Alarms.#")
}
