package server_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

func (r *rig) agreeOnBins(terms contracts.Terms) uint64 {
	id := must(r.as("factory").Offer(r.t.Context(), terms))
	must(r.as(terms.To[0]).Accept(r.t.Context(), id, terms, 0))
	return id
}

func plainTerms(consumer string) contracts.Terms {
	return contracts.Terms{Topics: []string{"factory/bins/#"}, To: []string{consumer}, Purpose: "planning", DurationSeconds: 3600}
}

// askXACML asks whether recycler may read factory/bins/1, and a second resource.
func (r *rig) askXACML(member, second string) answer {
	return r.call(r.token(r.Admin(member)), "/v1/xacml", fmt.Appendf(nil, `{"Request": {
		"AccessSubject": [{"Attribute": [{"AttributeId": "urn:oasis:names:tc:xacml:1.0:subject:subject-id", "Value": "recycler"}]}],
		"Action": [{"Attribute": [{"AttributeId": "urn:oasis:names:tc:xacml:1.0:action:action-id", "Value": "read"}]}],
		"Resource": [
			{"Attribute": [{"AttributeId": "urn:oasis:names:tc:xacml:1.0:resource:resource-id", "Value": "factory/bins/1"}]},
			{"Attribute": [{"AttributeId": "urn:oasis:names:tc:xacml:1.0:resource:resource-id", "Value": %q}]}]}}`, second))
}

func TestXACMLAnswersAreLogged(t *testing.T) {
	private, file := must(pki.GenerateKey("EdDSA")), filepath.Join(t.TempDir(), "decisions.key")
	must(0, keyfile.Write(file, private, nil))
	r := newRig(t, func(c *networks.Config) { c.Decisions.Key = file })
	must(r.as("factory").RegisterKey(t.Context(), "factory/node", must(pki.NewSigner(private))))
	id := r.agreeOnBins(plainTerms("recycler"))
	for range 3 {
		r.askXACML("factory", "factory/#")
	}
	// Nobody acts on these two, so they leave no trace.
	if got := r.askXACML("factory", "carrier/x"); got.status != http.StatusForbidden {
		t.Errorf("a question about others got %d %s", got.status, got.body)
	}
	must(r.as("factory").Decide(t.Context(), api.AccessRequest{Subject: "recycler", Action: "read", Resource: "factory/bins/2"}))

	// A node that stops first logs what waits.
	must(0, r.StopNode(0))
	must(0, r.StartNode(0))
	counts := map[string]uint64{}
	for logged, err := range r.Node(0).Entries(0, 1<<30) {
		if d := must(entry.Parse(must(logged, err).Bytes)).Decision; d != nil {
			asker, _, _ := strings.Cut(d.Reason, ":")
			counts[fmt.Sprint(d.Subject, " ", d.Resource, " ", d.Permit, " ", d.Agreement == id, " ", asker)] += d.Count
		}
	}
	want := map[string]uint64{"recycler factory/bins/1 true true asked by factory": 3, "recycler factory/# false false asked by factory": 3}
	if !maps.Equal(counts, want) {
		t.Errorf("the ledger has %v", counts)
	}
}

func TestWhoMayAskForADecision(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	id := r.agreeOnBins(plainTerms("recycler"))
	for _, c := range []struct {
		kind, resource string
		askers         string
	}{
		{"topic", "factory.bins.1", "factory recycler auditor"},
		{"queue", fmt.Sprint("foil:agreement:", id), "recycler auditor"},
	} {
		for _, asker := range []string{"factory", "recycler", "carrier", "auditor"} {
			d, err := r.as(asker).Decide(ctx, api.AccessRequest{Subject: "recycler", Action: "read", Kind: c.kind, Resource: c.resource})
			if may := strings.Contains(c.askers, asker); may != (d.Agreement == id) || may == errors.Is(err, api.ErrDenied) {
				t.Errorf("%s asking about %s got %+v, %v", asker, c.resource, d, err)
			}
		}
	}

	ask := func(member string) answer { return r.askXACML(member, "factory/#") }
	var reply struct{ Response []struct{ Decision string } }
	if body := ask("factory").body; json.Unmarshal(body, &reply) != nil || fmt.Sprint(reply.Response) != "[{Permit} {Deny}]" {
		t.Errorf("XACML gave %s", body)
	}
	if got := ask("carrier"); got.status != http.StatusForbidden {
		t.Errorf("an outsider got %d %s", got.status, got.body)
	}
	if got := r.call(r.token(r.Admin("factory")), "/v1/xacml", []byte(`{"request":{}}`)); got.status != http.StatusBadRequest {
		t.Errorf("no request got %d %s", got.status, got.body)
	}
}

func TestFactsAreIncrementalAndHoldNoPrices(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	r.pass(contracts.Change{Issue: &contracts.Issue{Member: "recycler", Credits: 10_000_000}})
	priced := plainTerms("recycler")
	priced.Price, priced.Budget, priced.Observer, priced.Encryption = 7_654_321, 7_654_321, "factory", "clearance: high"
	first := r.agreeOnBins(priced)
	must(r.as("factory").Offer(ctx, plainTerms("carrier")))
	must(r.as("factory").Submit(ctx, contracts.PublishPolicy{Name: "own", Source: "package partners"}))

	auditor := r.as("auditor")
	whole := must(auditor.Facts(ctx, api.FactsCursor{}, false))
	text := string(must(json.Marshal(whole)))
	if !whole.Whole || len(whole.Agreements) != 1 || whole.Agreements[0].ID != first || !whole.Agreements[0].Relayed ||
		!strings.Contains(text, "partners") || strings.Contains(text, "7654321") || strings.Contains(text, "clearance") {
		t.Errorf("the whole is %s", text)
	}
	narrow := must(r.as("carrier").Facts(ctx, api.FactsCursor{}, false))
	if narrow.Only != "carrier" || len(narrow.Agreements)+len(narrow.Policies.InForce) > 0 {
		t.Errorf("an outsider is shown %+v", narrow)
	}

	second := r.agreeOnBins(plainTerms("recycler"))
	r.log(r.as("factory"), seen("factory/line", []byte("x")))
	change := must(auditor.Facts(ctx, whole.FactsCursor, false))
	if change.Whole || len(change.Agreements) != 1 || change.Agreements[0].ID != second {
		t.Fatalf("the change is %+v", change)
	}
	if change.Agreements = nil; !change.Empty() {
		t.Errorf("it also holds %+v", change)
	}
	if beat := must(r.as("carrier").Facts(ctx, narrow.FactsCursor, false)); !beat.Empty() || beat.Size != change.Size {
		t.Errorf("an outsider hears %+v", beat)
	}
}
