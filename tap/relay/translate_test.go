package relay_test

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/relay"
)

// One SenML pack becomes two views, neither with the reading that is filtered out.
func testTranslation(r *rig) {
	strict := r.agree("recycler", "unsigned: yes\nrules: {translate: {from: senml, to: ngsiv2, mapping: {type: Room}}, drop: [occupant]}")
	lossy := r.agree("carrier", "rules: {translate: {from: senml, to: ngsiv2, key_values: true, lossy: true}, keep: [id, type, temp]}")
	misplaced := r.agree("auditor", "rules: [{drop: [occupant]}, {translate: {from: senml, to: ngsi-ld}}]")
	var log logged
	running := r.start(relay.Config{Logger: log.logger()})
	recycler, carrier := r.subscribe(r.broker, "recycler", strict), r.queue(lossy)

	const pack = `[{"bn":"urn:dev:mac:0024befffe804ff1:","n":"temp","u":"Cel","v":21.50,"t":-60},{"n":"occupant","vs":"Ayşe"}]`
	const view = `{"id":"urn:dev:mac:0024befffe804ff1","type":"Room","temp":{"type":"Number","value":21.50,` +
		`"metadata":{"unitCode":{"type":"Text","value":"CEL"},"timestamp":{"type":"DateTime","value":"%s"}}}}`
	source, err := pki.ParseMessage(r.publish(pack)[0].Body, "")
	r.must(err)
	// A relative time counts from the signature, however long the message then waits.
	if got, want := string(r.receive(recycler).Payload), fmt.Sprintf(view, source.Time.Add(-time.Minute).UTC().Format(time.RFC3339Nano)); got != want {
		r.Errorf("got %s, want %s", got, want)
	}
	r.expect(carrier, 1, `{"id":"urn:dev:mac:0024befffe804ff1","type":"Device","temp":21.50}`)
	r.feed(running, lossy, func(f relay.Feed) bool { return f.Delivered == 1 && f.Lossy == 1 })
	r.feed(running, misplaced, func(f relay.Feed) bool { return f.Delivered == 0 && f.DeadLetters == 1 })
	if !log.has("key-values have nothing but the value") || log.has("temp") || log.has("Ayşe") {
		r.Error("the log must give the kind of loss, and nothing of the payload")
	}

	r.publish(`[{"n":"urn:dev:mac:0024befffe804ff1:temp","v":1,"bx":2}]`)
	before := time.Now().Truncate(time.Millisecond)
	r.forward([]byte(pack))
	stamp := regexp.MustCompile(`\d{4}-[\d-]+T[\d:.]+Z`).Find(r.receive(recycler).Payload)
	if taken, err := time.Parse(time.RFC3339, string(stamp)); err != nil || taken.Add(time.Minute).Before(before) || taken.Add(time.Minute).After(time.Now()) {
		r.Errorf("an unsigned reading of a minute ago is dated %s", stamp)
	}
	r.feed(running, strict, func(f relay.Feed) bool { return f.Delivered == 2 && f.DeadLetters == 1 && f.Lossy == 0 })
	var reasons string
	for _, d := range r.deadLetters() {
		reasons += fmt.Sprintln(d.Agreement, d.Reason)
	}
	for _, want := range []string{
		fmt.Sprint(strict, " translate: /0/bx: an unknown base field"),
		fmt.Sprint(misplaced, " rule 1: drop: occupant is in the message as ngsi-ld"),
	} {
		if !strings.Contains(reasons, want) {
			r.Errorf("no dead letter says %q:\n%s", want, reasons)
		}
	}
}
