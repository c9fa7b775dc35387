package server_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/policy/template"
)

// openContract admits the shipped authorisation, and has the owner offer it.
func (r *rig) openContract(owner, holder string) uint64 {
	admit := &contracts.AdmitTemplate{Name: "authorisation", Source: template.Shipped()["authorisation"]}
	r.pass(contracts.Change{AdmitTemplate: admit})
	return must(r.as(owner).Submit(r.t.Context(), contracts.OpenContract{
		Template: admit.Name, TemplateHash: admit.Hash(), Parties: map[string]string{"owner": owner, "holder": holder},
		Topics: []string{owner + "/bins/#"}, Until: time.Now().Add(time.Hour),
		Terms: must(contracts.ParseData(fmt.Appendf(nil, `{"action":"read","topic":"%s/bins/#"}`, owner))),
	})).Index
}

func TestAContractIsShownToItsParties(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	id := r.openContract("factory", "recycler")
	joined := must(r.as("recycler").Submit(ctx, contracts.JoinContract{Contract: id, Hash: must(r.as("recycler").Contract(ctx, id)).Hash})).Index
	for member, want := range map[string]int{"factory": 1, "recycler": 1, "auditor": 1, "carrier": 0} {
		client, listed := r.as(member), 0
		for c, err := range client.Contracts(ctx) {
			if must(c, err).ID == id {
				listed++
			}
		}
		_, err := client.ReceiptAt(ctx, joined)
		if grants := must(client.ContractGrants(ctx)).Grants; listed != want || len(grants) != want || errors.Is(err, api.ErrDenied) != (want == 0) {
			t.Errorf("%s sees %d contracts and the grants %v; asking for the signature gave %v", member, listed, grants, err)
		}
	}

	var page wire.Page[contracts.ContractStep]
	must(0, json.Unmarshal(r.call(r.token(r.Admin("factory")), fmt.Sprintf("/v1/contracts/%d/steps?limit=1", id), nil).body, &page))
	if len(page.Items) != 1 || page.Items[0].Index != id || page.Next != joined {
		t.Errorf("the first page is %+v", page)
	}

	// A float would round this number, and the statement would not be the one previewed.
	call := contracts.CallContract{Contract: id, Event: "end", Data: must(contracts.ParseData([]byte(`{"n":9007199254740993}`)))}
	if p := must(r.as("factory").DryRun(ctx, call)); p.Err() != nil || p.Step.Data != call.Data || p.After != joined {
		t.Errorf("the preview is %+v", p)
	}
	if p := must(r.as("carrier").DryRun(ctx, call)); p.Outcome != "outsider" || p.Contract != nil {
		t.Errorf("an outsider's preview is %+v", p)
	}
}

func TestCustodyIsProved(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	submit := func(by string, body contracts.Body) uint64 { return must(r.as(by).Submit(ctx, body)).Index }
	hand := func(asset, from, to string) uint64 {
		return submit(to, contracts.ReceiveAsset{Asset: asset, Release: submit(from, contracts.ReleaseAsset{Asset: asset, To: to})})
	}
	const id = "factory/pallet"
	registered, other := submit("factory", contracts.RegisterAsset{Asset: id}), submit("factory", contracts.RegisterAsset{Asset: "factory/other"})
	first, second, unrelated := hand(id, "factory", "carrier"), hand(id, "carrier", "recycler"), hand("factory/other", "factory", "recycler")

	// chainFrom asks a node that lists these entries as the asset's chain.
	chainFrom := func(indexes ...uint64) ([]api.Holding, error) {
		honest := httputil.NewSingleHostReverseProxy(must(url.Parse(r.url)))
		node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path != "/v1/asset/custody" {
				honest.ServeHTTP(w, req)
				return
			}
			var items []string
			for _, index := range indexes {
				items = append(items, fmt.Sprintf(`{"index":%d}`, index))
			}
			must(io.WriteString(w, `{"items":[`+strings.Join(items, ",")+`]}`))
		}))
		defer node.Close()
		client := must(api.NewClient(api.Config{URLs: []string{node.URL}, Signer: r.Admin("recycler"), Trust: r.Trust()}))
		defer client.Close()
		return client.Custody(ctx, id)
	}
	var holders []string
	for _, h := range must(chainFrom(registered, first, second)) {
		holders = append(holders, h.Holder)
	}
	if !slices.Equal(holders, []string{"factory", "carrier", "recycler"}) {
		t.Errorf("the holders are %v", holders)
	}
	for _, lie := range [][]uint64{{}, {other}, {first, second}, {registered, second}, {registered, first, first}, {registered, unrelated}, {registered, first - 1}} {
		if _, err := chainFrom(lie...); err == nil || !strings.Contains(err.Error(), "is false") {
			t.Errorf("the chain %v: got %v", lie, err)
		}
	}
}
