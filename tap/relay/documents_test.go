package relay_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/api/docledger"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/doc"
	"github.com/counterfoil/counterfoil/tap/relay"
)

// Two members' sensors sign for one street. A platform merges their fragments, a
// context broker rewrites the result, and the relay gives each consumer its view.
func TestDocumentProofsOutlastTheRelay(t *testing.T) {
	t.Parallel()
	r := newRig(t, ledgertest.Start(t, 1), brokertest.SharedRabbitMQ(t).AMQP)
	contexts := doc.Contexts{
		"https://example.org/traffic": []byte(`{"@context": {"intensity": "https://example.org/traffic#intensity"}}`),
		"https://example.org/air":     []byte(`{"@context": {"pm25": "https://example.org/air#pm25"}}`),
	}
	verifier := func(member string) *doc.Verifier {
		return &doc.Verifier{Keys: docledger.Keys(r.admin(member)), Contexts: contexts}
	}
	produce := func(subject, model, attribute string, value float64) doc.Fragment {
		signed, err := doc.SignAttributes(fmt.Appendf(nil, `{"@context": "https://example.org/%s", "id": "urn:ngsi-ld:Street:Alcalá", "type": "Street",
			%q: {"type": "Property", "value": %v, "observedAt": "2027-03-31T14:30:00Z"}}`, model, attribute, value), r.documentKey(subject), doc.Options{})
		r.must(err)
		return doc.Fragment{Name: subject, JSON: signed}
	}
	merged, err := verifier("factory").Merge(r.ctx, []doc.Fragment{
		produce("carrier/counter", "traffic", "intensity", 197), produce("factory/dust", "air", "pm25", 12.54),
	}, r.documentKey("factory/platform"), doc.Options{})
	r.must(err)
	var entity map[string]any
	r.must(json.Unmarshal(merged, &entity))
	entity["modifiedAt"] = "2027-03-31T14:30:01Z"
	entity["pm25"].(map[string]any)["createdAt"] = "2027-03-31T14:30:01Z"

	views := []struct {
		consumer, rules, want string
		whole                 bool
	}{
		{"auditor", "{drop: [modifiedAt]}", "verified: intensity verified carrier/counter, pm25 verified factory/dust, entityProof verified factory/platform", true},
		{"recycler", "{drop: [intensity]}", "verified: pm25 verified factory/dust, entityProof verified factory/platform", false},
		{"carrier", "{keep: [id, type, intensity]}", "verified: intensity verified carrier/counter", false},
		{"recycler", "{round: {pm25.value: 0}}", "injected: intensity verified carrier/counter, pm25 injected , entityProof verified factory/platform", false},
	}
	var ids []uint64
	for _, view := range views {
		ids = append(ids, r.agree(view.consumer, "rules: "+view.rules))
	}
	running := r.start(relay.Config{})
	for _, id := range ids {
		r.feed(running, id, func(relay.Feed) bool { return true })
	}
	r.publish(r.backwards(entity))

	for i, view := range views {
		got := r.receive(r.subscribe(r.broker, view.consumer, ids[i])).Payload
		if !bytes.HasPrefix(got, []byte(`{"type":`)) {
			r.Errorf("%s: it was not reordered: %s", view.rules, got)
		}
		report, err := verifier(view.consumer).Verify(r.ctx, got)
		r.must(err)
		var findings []string
		for _, f := range report.Findings() {
			findings = append(findings, fmt.Sprint(f.Attribute, " ", f.Code, " ", f.Signer))
		}
		if got := fmt.Sprint(report.Code, ": ", strings.Join(findings, ", ")); got != view.want || report.Whole != view.whole {
			r.Errorf("%s: got %s, want %s; %+v", view.rules, got, view.want, report)
		}
	}
}

func (r *rig) documentKey(subject string) *pki.Signer {
	r.Helper()
	private, err := pki.GenerateKey("Ed25519")
	r.must(err)
	key, err := pki.NewSigner(private)
	r.must(err)
	proof, err := contracts.ProvePossession(key, r.admin("factory").Ledger(), subject)
	r.must(err)
	r.submit(topic.Owner(subject), contracts.RegisterKey{Subject: subject, Key: key.Public(), Proof: proof, Purposes: []contracts.Purpose{contracts.PurposeSign}})
	return key
}

// backwards writes JSON with each object's members in reverse order.
func (r *rig) backwards(v any) string {
	object, ok := v.(map[string]any)
	if !ok {
		text, err := json.Marshal(v)
		r.must(err)
		return string(text)
	}
	var members []string
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(object))) {
		members = append(members, r.backwards(name)+":"+r.backwards(object[name]))
	}
	return "{" + strings.Join(members, ",") + "}"
}
