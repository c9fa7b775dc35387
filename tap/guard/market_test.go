package guard_test

import (
	"time"

	"github.com/counterfoil/counterfoil/contracts"
)

func markets(r rig) {
	buyer, seller, outsider := r.keyed("factory/market-buyer"), r.keyed("recycler/market-seller"), r.keyed("carrier/market-seller")
	group := func(id, broker string) {
		r.submit("factory", contracts.SetMarket{Market: id, Kind: contracts.MarketGroup, Broker: broker, Invite: []string{"recycler"}, Expires: time.Now().Add(time.Hour)})
	}
	group("factory/elsewhere", "amqps://other.example")
	group("factory/hall", "amqps://"+brokerName+"/hall")
	group("factory/scrap", "")

	const (
		calls, call = "*.markets.factory.scrap.calls.#", "factory.markets.factory.scrap.calls"
		inbox, bid  = "*.markets.factory.scrap.to.factory.market-buyer", "recycler.markets.factory.scrap.to.factory.market-buyer"
	)
	hearing := r.consuming(r.shared, seller, "recycler.market", declare("recycler.market"), bind("recycler.market", "amq.topic", calls))
	calling := r.publishing(r.shared, buyer, "amq.topic", call)
	r.flowing(hearing)
	r.do(r.shared, buyer, declare("factory.market"), bind("factory.market", "amq.topic", inbox))
	r.do(r.shared, seller, publish("amq.topic", bid))
	r.do(r.shared, buyer, get("factory.market", bid))

	r.refused(r.shared, seller, declare(""), bind("", "amq.topic", inbox))
	r.refused(r.shared, seller, publish("amq.topic", call))
	r.refused(r.shared, outsider, declare(""), bind("", "amq.topic", calls))
	r.refused(r.shared, outsider, publish("amq.topic", "carrier.markets.factory.scrap.calls"))
	r.denied(outsider.name, "members of a market")

	r.refused(r.shared, buyer, publish("amq.topic", "factory.markets.factory.elsewhere.calls"))
	r.denied(buyer.name, "not carried by this broker")
	r.do(r.hall, seller, publish("amq.topic", "recycler.markets.factory.hall.calls"))
	r.refused(r.hall, outsider)

	r.submit("factory", contracts.SetParticipant{Market: "factory/scrap", Member: "recycler"})
	start := time.Now()
	r.cutOff(hearing)
	r.gone(r.shared, "queue", "recycler.market")
	r.inTime(start)
	r.refused(r.shared, seller, publish("amq.topic", bid))
	r.flowing(calling)
}
