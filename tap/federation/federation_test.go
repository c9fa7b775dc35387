package federation

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// The cases run in turn on one federation. That a message did not come is shown by a
// later one that took the same way.
func TestFederation(t *testing.T) {
	r := newWorld(t)
	for _, provider := range partners {
		for _, consumer := range partners {
			if consumer != provider {
				r.agree(consumer, plain, provider+"/bins/#")
			}
		}
	}
	r.agree("auditor", contracts.Terms{Publish: true, Exchanges: []string{"carrier/link"}})
	for _, site := range sites {
		r.list(site+"/bins", "waste", "level")
	}
	for _, site := range sites {
		r.start(site)
	}
	for _, c := range []struct {
		name string
		test func(rig)
	}{
		{"cycle", testCycle}, {"terms", testTerms}, {"forgery", testForgery}, {"return", testReturn},
		{"interests", testInterests}, {"push", testPush}, {"role", testRole}, {"backlog", testBacklog}, {"kill", testKill}, {"outage", testOutage},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(r.rig(t)) })
	}
}

var plain contracts.Terms

func (r rig) subscribeAll() map[string]*inbox {
	inboxes := map[string]*inbox{}
	for _, site := range sites {
		inboxes[site] = r.subscribe(tap.SubscriberConfig{Broker: r.broker(site), Ledger: r.admins[site]}, site+"/bins/#")
	}
	return inboxes
}

func numbered(first, count int) (payloads []string) {
	for n := range count {
		payloads = append(payloads, fmt.Sprint(first+n))
	}
	return payloads
}

func testCycle(r rig) {
	const count = 30
	inboxes, overheard := r.subscribeAll(), r.overhear("outsider", "#")
	// Mail is on no topic, where a right to all of a member's own would reach it.
	bugs := []<-chan amqp.Delivery{r.overhear("factory", "*.link.#"), r.overhear("carrier", "*.link.#")}
	r.route("factory/bins", "outsider", "outsider has no agreement")
	var want []string
	for i, site := range partners {
		r.publish(r.publisher(site, i%2 == 0), site+"/bins/1", numbered(1, count)...)
		for _, payload := range numbered(1, count) {
			want = append(want, "verified "+site+"/bins/1 "+payload)
		}
	}
	for _, site := range partners {
		r.await("all to reach "+site, func() bool { return len(inboxes[site].all()) >= len(want) })
	}
	// A restart in good order repeats nothing either.
	for _, site := range partners {
		r.must(r.links[site].Close())
		carried := map[string]uint64{"factory": 2, "recycler": 2, "carrier": 5}[site]
		if got, want := r.links[site].Counts(), (Counts{3 * count, carried * count, 3 * count, map[string]uint64{"factory": count}[site]}); got != want {
			r.Errorf("%s counts %+v, want %+v", site, got, want)
		}
		r.start(site)
	}
	for _, site := range partners {
		r.publish(r.publisher(site, false), site+"/bins/1", "last")
		want = append(want, "verified "+site+"/bins/1 last")
	}
	for _, site := range partners {
		for _, line := range want[len(want)-len(partners):] {
			r.receives(inboxes[site], line)
		}
		got := inboxes[site].all()
		for _, from := range partners {
			other := func(line string) bool { return !strings.Contains(line, " "+from+"/") }
			if got, want := slices.DeleteFunc(slices.Clone(got), other), slices.DeleteFunc(slices.Clone(want), other); !slices.Equal(got, want) {
				r.Errorf("%s got from %s:\n%q", site, from, got)
			}
		}
	}

	for i, site := range []string{"factory", "carrier"} {
		r.inject(r.channel(site), "nobody.link", []byte("first"), nil)
		r.next(bugs[i], "first")
	}

	// The first that the outsider's broker sees follows its agreement, and its link refused none before.
	agreement := r.agree("outsider", plain, "factory/bins/#")
	r.route("factory/bins", "outsider", "")
	r.await("the subscription to grow", func() bool { return slices.Contains(inboxes["outsider"].Topics(), "factory/bins/#") })
	r.publish(r.publisher("factory", true), "factory/bins/1", "agreed")
	r.next(overheard, "agreed")
	if refused := r.links["outsider"].Counts().Refused; refused != 0 {
		r.Errorf("%d were left for the outsider", refused)
	}
	r.receives(inboxes["outsider"], "verified factory/bins/1 agreed")
	r.submit("factory", contracts.Terminate{Agreement: agreement})
	r.route("factory/bins", "outsider", "terminated")
	r.await("the subscription to shrink", func() bool { return slices.Equal(inboxes["outsider"].Topics(), []string{"outsider/bins/#"}) })
}

func testTerms(r rig) {
	r.agree("recycler", contracts.Terms{Rules: []byte(`{"drop":["secret"]}`)}, "factory/t/filtered/#")
	r.agree("recycler", contracts.Terms{Encryption: "member:recycler"}, "factory/t/sealed/#")
	r.agree("recycler", contracts.Terms{Quota: 5, Observer: "factory"}, "factory/t/metered/#")
	r.agree("recycler", plain, "factory/t/half/open/#", "factory/t/private/#", "factory/t/late/#", "factory/t/other/#")
	r.agree("carrier", plain, "factory/t/around/#")
	ending := r.agree("recycler", plain, "factory/t/ending/#")
	r.submit("factory", contracts.PublishPolicy{Name: "private", Source: `package p
deny contains "it is private" if matches("factory/t/private/#")`})
	r.list("recycler/t", "heat")
	r.list("carrier/t", "heat")
	r.list("factory/t/other", "heat", "oven")
	for _, name := range []string{"filtered", "sealed", "metered", "half", "private", "around", "ending"} {
		r.list("factory/t/"+name, "heat")
	}
	r.route("factory/t/ending", "recycler", "")
	r.route("factory/t/filtered", "recycler", "relay")
	r.route("factory/t/sealed", "recycler", "relay")
	r.route("factory/t/metered", "recycler", "a price or a quota")
	r.route("factory/t/private", "recycler", "it is private")
	r.route("factory/t/around", "carrier", "recycler has no agreement")

	// Nothing may even be left in the mailbox, whatever the recycler's link would make of it.
	channel, arrivals, expected := r.channel("factory"), r.overhear("recycler", "factory.t.#"), r.links["recycler"].Counts().Refused
	passes := func(open string, closed ...string) {
		r.Helper()
		for _, name := range append(closed, open) {
			r.inject(channel, "factory.t."+name, []byte(name), nil)
		}
		if r.next(arrivals, open); r.links["recycler"].Counts().Refused != expected {
			r.Fatalf("the recycler's link counts %+v", r.links["recycler"].Counts())
		}
	}
	passes("half.open", "filtered", "sealed", "metered", "half.closed", "private", "around", "other", "late")
	r.inject(channel, "factory.t.ending", make([]byte, maxBody+1), nil)
	r.inject(channel, "factory.t.ending", make([]byte, maxBody), nil)
	if got := len(r.take(arrivals).Body); got != maxBody {
		r.Fatalf("%d bytes came", got)
	}
	passes("ending")

	// Topics come and go.
	r.list("factory/t/late", "heat")
	r.route("factory/t/late", "recycler", "")
	passes("late")
	r.submit("factory", contracts.WithdrawListing{ID: "factory/t/late"})
	r.noRoute("factory/t/late")
	passes("half.open", "late")

	// What is still under way when an agreement ends is not taken in.
	r.must(r.links["recycler"].Close())
	r.inject(channel, "factory.t.ending", []byte("under way"), nil)
	r.await("it to be left", func() bool { return r.waiting("factory", mailQueue("recycler")) == 1 })
	r.submit("factory", contracts.Terminate{Agreement: ending})
	r.route("factory/t/ending", "recycler", "terminated")
	r.start("recycler")
	expected = 1
	passes("half.open", "ending")
}

// Whoever can push to the recycler's mailbox can put anything there.
func testForgery(r rig) {
	press, forwarder, retired := r.register("factory/press"), r.register("factory/forwarder", role), r.register("factory/retired", role)
	narrow, lorry := r.register("factory/narrow"), r.register("carrier/lorry")
	r.submit("factory", contracts.SetSubject{Subject: "factory/narrow", Roles: []string{role}, Scope: []string{"factory/other/#"}})
	r.submit("factory", contracts.RevokeKey{Key: retired.ID()})
	r.await("the revocation", func() bool { key, _ := r.links["recycler"].facts.Key(retired.ID()); return key.Revoked })

	channel, arrivals, before := r.channel("recycler"), r.overhear("recycler", "factory.#"), r.links["recycler"].Counts().Refused
	ledger := r.admins["factory"].Ledger()
	along := func(onTopic string, path ...string) order { return order{ledger, onTopic, path, pki.NewRunID(), 1} }
	direct, around := along("factory/bins/1", "factory", "recycler"), along("factory/bins/1", "factory", "carrier", "recycler")
	elsewhere := direct
	elsewhere.Ledger += "2"
	genuine := sealed(r, along("factory/bins/1", "factory", "carrier", "recycler"), "genuine", forwarder, r.keys["carrier"])
	named, signed := strings.Split(string(sealed(r, direct, "x", forwarder)), "."), strings.Split(string(sealed(r, direct, "x", press)), ".")
	forgeries := [][]byte{
		[]byte("junk"), []byte(named[0] + "." + named[1] + "." + signed[2]),
		sealed(r, direct, "by a publisher", press), sealed(r, direct, "by a revoked link", retired), sealed(r, direct, "out of scope", narrow),
		sealed(r, direct, "by another member", r.keys["carrier"]), sealed(r, direct, "by nobody", newKey(r)),
		sealed(r, around, "a hop is missing", forwarder), sealed(r, around, "carried by a publisher", forwarder, lorry),
		sealed(r, elsewhere, "of another ledger", forwarder), sealed(r, along("factory/unasked", "factory", "recycler"), "not agreed to", forwarder),
		sealed(r, along("factory/bins/1", "factory", "recycler", "outsider"), "not a neighbour", forwarder),
	}
	for _, body := range slices.Concat(forgeries, [][]byte{genuine, genuine, sealed(r, direct, "last", forwarder)}) {
		r.push(channel, "recycler", body)
	}
	if hops := r.next(arrivals, "genuine").Headers[broker.HopsHeader]; !strings.HasPrefix(string(genuine), fmt.Sprint(hops, "\n")) {
		r.Errorf("it came with the hops %v", hops)
	}
	r.next(arrivals, "last")
	if refused := r.links["recycler"].Counts().Refused - before; refused != uint64(len(forgeries))+1 {
		r.Errorf("%d were refused", refused)
	}
	r.must(r.links["recycler"].Close())
	r.start("recycler")
	r.push(channel, "recycler", genuine)
	r.push(channel, "recycler", sealed(r, along("factory/bins/1", "factory", "recycler"), "after a restart", forwarder))
	r.next(arrivals, "after a restart")
}

// Something else, such as a shovel, carries a message back to where it began.
func testReturn(r rig) {
	channel, arrivals := r.channel("factory"), r.overhear("recycler", "factory.bins.return")
	r.inject(channel, "factory.bins.return", []byte("round"), nil)
	hops := r.next(arrivals, "round").Headers
	r.inject(channel, "factory.bins.return", []byte("round"), hops)
	renamed := r.overhear("recycler", "factory.bins.renamed")
	r.inject(channel, "factory.bins.renamed", []byte("round"), hops)
	r.inject(channel, "factory.bins.renamed", []byte("new"), nil)
	r.next(renamed, "new")

	// A publisher's own hops are not believed, and not passed on.
	o := order{r.admins["factory"].Ledger(), "factory/bins/return", []string{"factory", "recycler"}, pki.NewRunID(), 1}
	invented, _, _ := strings.Cut(string(sealed(r, o, "posing", newKey(r))), "\n")
	r.inject(channel, "factory.bins.return", []byte("posing"), amqp.Table{broker.HopsHeader: invented})
	if r.next(arrivals, "posing").Headers[broker.HopsHeader] == invented {
		r.Error("the publisher's hops were passed on")
	}
}

// The subject logs in at the carrier's guarded broker.
func testInterests(r rig) {
	key := r.register("carrier/lab")
	for _, consumer := range []string{"recycler", "carrier"} {
		r.agree(consumer, plain, "factory/i/metal/#", "factory/i/steel/a/#", "factory/i/stuff/#")
	}
	r.submit("carrier", contracts.RelateTerms{Add: []contracts.Relation{
		{Term: "steel", Is: contracts.Narrower, To: "metal"}, {Term: "stuff", Is: contracts.Broader, To: "metal"},
	}})
	r.list("factory/i/metal", "metal")
	r.list("factory/i/stuff", "stuff")
	r.list("factory/i/forbidden", "metal")
	config := tap.SubscriberConfig{Broker: loggingIn(r.root+"carrier", "carrier/lab", key), Ledger: r.client(key), Queue: "carrier.lab", Dir: r.TempDir()}
	lab := r.subscribe(config)
	has := func(patterns ...string) {
		r.Helper()
		r.await(fmt.Sprint("the topics ", patterns), func() bool {
			return slices.Equal(lab.Topics(), patterns) && r.bindings("carrier", config.Queue) == len(patterns)
		})
	}
	has()
	interest := contracts.Listing{ID: "carrier/lab/metal", Kind: contracts.ListInterest, Subject: "carrier/lab", Terms: []string{"metal"}, Expires: time.Now().Add(time.Hour).UTC().Truncate(time.Second)}
	r.submit("carrier", contracts.PublishListing{Listing: interest})
	has("factory/i/metal/#")
	r.list("factory/i/steel", "steel")
	has("factory/i/metal/#", "factory/i/steel/a/#")
	r.route("factory/i/steel", "carrier", "no agreement")

	p := r.publisher("factory", false)
	for _, name := range []string{"stuff", "forbidden", "steel/b", "steel/a", "metal"} {
		r.publish(p, "factory/i/"+name, "1")
	}
	r.receives(lab, "verified factory/i/metal 1")
	if got := lab.all(); !slices.Equal(got, []string{"verified factory/i/steel/a 1", "verified factory/i/metal 1"}) {
		r.Errorf("got %q", got)
	}

	// A binding that an earlier run left goes too.
	r.must(lab.Close())
	r.submit("factory", contracts.WithdrawListing{ID: "factory/i/steel"})
	lab = r.subscribe(config)
	has("factory/i/metal/#")

	// It expires with nothing more written to the ledger.
	for listed := false; !listed; {
		interest.Expires = time.Now().Add(3 * time.Second).UTC().Truncate(time.Second)
		_, err := r.admins["carrier"].Submit(r.ctx, contracts.PublishListing{Listing: interest})
		if listed = err == nil; time.Now().Before(interest.Expires) {
			r.must(err)
		}
	}
	has()
	r.noRoute("factory/i/metal")

	looping := tap.SubscriberConfig{Broker: r.broker("carrier"), Ledger: config.Ledger, DeadLetter: "carrier/bins/dead"}
	if _, err := Subscribe(r.ctx, looping, "carrier/bins/1"); err == nil || !strings.Contains(err.Error(), "dead letters") {
		r.Errorf("dead letters among the topics: %v", err)
	}
	if _, err := Subscribe(r.ctx, tap.SubscriberConfig{Broker: r.broker("carrier"), Ledger: config.Ledger}, "carrier/unlisted"); !errors.Is(err, api.ErrNotFound) {
		r.Errorf("a topic in no virtual one: %v", err)
	}
}

// Mail that waits at its owner's for a peer's broker stays there if the agreement ends.
func testPush(r rig) {
	agreement := r.agree("carrier", plain, "auditor/notes/#")
	r.list("auditor/notes", "notes")
	r.list("carrier/notes", "notes")
	r.route("auditor/notes", "carrier", "")
	channel, arrivals := r.channel("auditor"), r.overhear("carrier", "auditor.notes.#", "auditor.bins.push")
	r.inject(channel, "auditor.notes.1", []byte("in time"), nil)
	r.next(arrivals, "in time")

	r.must(r.channel("carrier").QueueUnbind(mailQueue("carrier"), "", mailQueue("carrier"), nil))
	r.inject(channel, "auditor.notes.1", []byte("held up"), nil)
	r.await("a push to fail", func() bool { return r.complained("auditor", "cannot deliver; trying again") })
	refused := r.links["auditor"].Counts().Refused
	r.submit("auditor", contracts.Terminate{Agreement: agreement})
	r.await("it to be dropped", func() bool { return r.links["auditor"].Counts().Refused == refused+1 })

	// The carrier's link mends its mailbox as it starts and, more slowly, as it runs.
	if os.Getenv("FOIL_LONG") == "1" {
		_, err := r.channel("carrier").QueueDelete(mailQueue("carrier"), false, false, false)
		r.must(err)
	} else {
		r.must(r.links["carrier"].Close())
		r.start("carrier")
	}
	before := r.links["carrier"].Counts()
	r.inject(channel, "auditor.bins.push", []byte("later"), nil)
	if r.next(arrivals, "later"); r.links["carrier"].Counts().Refused != before.Refused {
		r.Error("it was pushed all the same")
	}
}

func testRole(r rig) {
	key := r.register("outsider/link")
	config := topology("outsider", r.root, r.TempDir(), r.client(key), key)
	config.Logger = r.logger("role")
	if _, err := Start(r.ctx, config); !errors.Is(err, api.ErrDenied) || !strings.Contains(err.Error(), "the role link") {
		r.Errorf("with no role: %v", err)
	}
	r.submit("outsider", contracts.SetSubject{Subject: "outsider/link", Roles: []string{role}})
	var l *Link
	r.await("the role to count", func() bool {
		l, _ = Start(r.ctx, config)
		return l != nil
	})
	r.must(l.Close())
}

// A peer holds up nobody, whether it never collects or makes its mailbox take nothing.
func testBacklog(r rig) {
	config := topology("outsider", r.root, r.TempDir(), r.admins["outsider"], r.keys["outsider"])
	config.Peers, config.Backlog, config.Logger = []Peer{{Member: "absent"}, {Member: "closed"}, {Member: "locked"}}, 10, r.logger("backlog")
	_, err := r.channel("outsider").QueueDeclare(mailQueue("closed"), true, false, false, false, amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	r.must(err)
	_, err = r.channel("outsider").QueueDeclare(mailQueue("locked"), false, false, true, false, nil)
	r.must(err)
	l, err := Start(r.ctx, config)
	r.must(err)
	defer l.Close()
	r.must(l.post(r.ctx, map[string][]*link.Outgoing{"closed": {letter("closed", nil)}, "locked": {letter("locked", nil)}}))
	if refused := l.Counts().Refused; refused != 2 {
		r.Errorf("%d were given up", refused)
	}
	r.must(l.post(r.ctx, map[string][]*link.Outgoing{"absent": {letter("absent", []byte("first")), letter("absent", []byte("second"))}}))
	left, err := r.channel("outsider").Consume(mailQueue("absent"), "", true, false, false, false, nil)
	r.must(err)
	r.next(left, "second")

	// Its own, which all who push share, turns mail away and drops none that it confirmed.
	var own struct{ Arguments map[string]any }
	if r.rabbit.API(r, http.MethodGet, "queues/outsider/"+mailQueue("outsider"), nil, &own); own.Arguments["x-overflow"] != "reject-publish" {
		r.Errorf("its own mailbox has %v", own.Arguments)
	}
}

// The carrier's link sends, carries and receives, and is killed in the middle of each burst.
func testKill(r rig) {
	burst, kills := 80, 2
	if os.Getenv("FOIL_LONG") == "1" {
		burst, kills = 500, 20
	}
	inboxes, publishers := r.subscribeAll(), map[string]*tap.Publisher{}
	for _, site := range partners {
		publishers[site] = r.publisher(site, false)
	}
	verified := func(site string) (n int) {
		for _, line := range inboxes[site].all() {
			if strings.HasPrefix(line, "verified ") && strings.Contains(line, "/bins/kill ") {
				n++
			}
		}
		return n
	}
	leaks := r.overhear("outsider", "*.bins.kill")
	r.must(r.links["carrier"].Close())
	interrupted := 0
	for round := range kills {
		for _, site := range partners {
			r.publish(publishers[site], site+"/bins/kill", numbered(round*burst, burst)...)
		}
		arrivals := r.overhear("carrier", "factory.bins.kill", "recycler.bins.kill", "auditor.bins.kill")
		kill := r.spawn("carrier")
		for range 1 + round*burst/kills {
			r.take(arrivals)
		}
		if kill(); verified("auditor") < len(partners)*(round+1)*burst {
			interrupted++
		}
	}
	r.start("carrier")
	repeats := 0
	for _, site := range partners {
		r.await("all to reach "+site, func() bool { return verified(site) >= len(partners)*kills*burst })
		got := map[string]bool{}
		for _, line := range inboxes[site].all() {
			if got[line] = true; strings.HasPrefix(line, "duplicate ") {
				repeats++
			}
		}
		for _, from := range partners {
			for _, payload := range numbered(0, kills*burst) {
				if !got["verified "+from+"/bins/kill "+payload] {
					r.Fatalf("%s did not get %s of %s", site, payload, from)
				}
			}
		}
	}
	if interrupted == 0 {
		r.Error("no kill found the link at work")
	}
	// A queue keeps its order, so anything that had reached the outsider would come first.
	r.inject(r.channel("outsider"), "outsider.bins.kill", []byte("the end"), nil)
	r.next(leaks, "the end")
	r.Logf("%d messages at each of 4 sites; %d kills, %d with messages under way; %d duplicates", len(partners)*kills*burst, kills, interrupted, repeats)
}

// A link that cannot read an agreement's terms holds its messages.
func testOutage(r rig) {
	r.must(r.links["factory"].Close())
	r.start("factory")
	l, channel, arrivals := r.links["factory"], r.channel("factory"), r.overhear("auditor", "factory.bins.outage")
	r.must(r.ledger.StopNode(0))
	r.inject(channel, "factory.bins.outage", []byte("held"), nil)
	r.await("the message to be held", func() bool { return r.complained("factory", "holding messages") })
	if sent := l.Counts().Sent; sent != 0 {
		r.Errorf("%d were sent", sent)
	}
	r.must(r.ledger.StartNode(0))
	r.next(arrivals, "held")
}
