package guard_test

import (
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// TestCluster has the clients on a node whose management API the guard does not know.
func TestCluster(t *testing.T) {
	testneed.Long(t)
	r := newRig(t)
	r.startGuard(false)
	r.rabbit.Start(t)
	r.shared, r.plant = r.rabbit.NewVhost(t, "shared"), r.rabbit.NewVhost(t, "plant")
	peer := r.shared.Peer(t, plugins...)

	press, lab, tablet := r.keyed("factory/press"), r.keyed("recycler/lab"), r.keyed("recycler/tablet")
	r.refused(peer, lab, declare(""), bind("", "amq.topic", "factory.slag.#"))
	id := r.agree("recycler", reading("factory/slag/#"))
	source, consumer := r.publishing(peer, press, "amq.topic", "factory.slag.1"), r.consuming(peer, lab, topic.AgreementQueue(id))
	r.session(r.shared, mqttURL(r.shared), tablet, "tablet", "factory/slag/#").leave()
	session := r.session(peer, mqttURL(peer), tablet, "tablet")
	r.must(session.expect("factory/slag/1"))
	r.flowing(consumer)

	r.submit("factory", contracts.Terminate{Agreement: id})
	_, err := r.members["factory"].RevokeKey(r.Context(), press.key.ID(), "stolen")
	r.must(err)
	start := time.Now()
	r.cutOff(source, consumer)
	r.until("the session being cut off", func() bool { return !session.IsConnectionOpen() })
	r.gone(peer, "queue", sessionQueue("tablet"))
	r.inTime(start)
}
