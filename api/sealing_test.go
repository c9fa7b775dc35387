package api_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/pki"
)

func TestPoliciesContextsAndSealing(t *testing.T) {
	t.Parallel()
	ledger, ctx := ledgertest.Start(t, 1), t.Context()
	as := map[string]*api.Client{}
	for _, member := range []string{"factory", "recycler", "carrier", "auditor"} {
		as[member] = ledgertest.Client(t, ledger, member)
	}
	do := func(member string, body contracts.Body) uint64 { return must(as[member].Submit(ctx, body)).Index }

	terms := contracts.Terms{Topics: []string{"factory/#"}, To: []string{"recycler"}, Purpose: "testing", DurationSeconds: 3600}
	deal := contracts.SealScope{Agreement: do("factory", contracts.Offer{Terms: terms})}
	do("recycler", contracts.Accept{Agreement: deal.Agreement, Hash: terms.Hash()})
	lab := must(pki.NewSigner(must(pki.GenerateKey("ES256"))))
	do("recycler", contracts.RegisterKey{Subject: "recycler/lab", Key: lab.Public(), Purposes: []contracts.Purpose{contracts.PurposeEncrypt},
		Proof: must(contracts.ProvePossession(lab, as["recycler"].Ledger(), "recycler/lab"))})
	issue := func(epoch uint64) uint64 {
		return do("factory", contracts.IssueKey{Subject: "recycler/lab", Key: lab.ID(), SealScope: deal, Epoch: epoch, Sealed: "a..b.c.d"})
	}
	dataKey := func(id byte) contracts.PublishDataKey {
		return contracts.PublishDataKey{ID: contracts.DataKeyID{id}, SealScope: deal, Epoch: 1, Wrapped: []byte{id}}
	}
	authority, othersAuthority := do("factory", contracts.PublishAuthority{Parameters: []byte("p")}), do("carrier", contracts.PublishAuthority{Parameters: []byte("q")})
	issued, turned, issuedNext := issue(1), do("factory", contracts.TurnEpoch{SealScope: deal, Epoch: 1}), issue(2)
	published, otherKey := do("factory", dataKey(1)), do("factory", dataKey(2))
	policy := do("factory", contracts.PublishPolicy{Name: "hours", Source: "one"})
	do("factory", contracts.PublishPolicy{Name: "hours", Source: "two"})
	pinned := do("factory", contracts.PinContext{URL: "https://example.org/v1", SHA256: contracts.Digest{1}})

	t.Run("who reads what", func(t *testing.T) {
		entry := func(index uint64) func(*api.Client) (bool, error) {
			return func(c *api.Client) (bool, error) {
				r, err := c.ReceiptAt(ctx, index)
				return r != nil, err
			}
		}
		const all, parties, owner = "factory recycler carrier auditor", "factory recycler auditor", "factory auditor"
		for name, row := range map[string]struct {
			readers string
			read    func(*api.Client) (bool, error)
		}{
			"the authority's entry": {all, entry(authority)},
			"the pin's entry":       {all, entry(pinned)},
			"the issue's entry":     {parties, entry(issued)},
			"the turn's entry":      {parties, entry(turned)},
			"the data key's entry":  {parties, entry(published)},
			"the policy's entry":    {owner, entry(policy)},
			"authority": {all, func(c *api.Client) (bool, error) {
				p, err := c.Authority(ctx, "factory")
				return err == nil && string(p.Body.Parameters) == "p" && p.Index == authority, err
			}},
			"data key": {all, func(c *api.Client) (bool, error) {
				k, err := c.DataKey(ctx, "factory", contracts.DataKeyID{1})
				return err == nil && k.Index == published, err
			}},
			"epoch": {parties, func(c *api.Client) (bool, error) {
				epoch, err := c.Epoch(ctx, "factory", deal)
				return epoch.Number == 1, err
			}},
			"issued key": {parties, func(c *api.Client) (bool, error) {
				k, err := c.IssuedKey(ctx, "factory", deal, 1, lab.ID())
				return err == nil && k.Index == issued, err
			}},
			"holders": {parties, func(c *api.Client) (bool, error) {
				keys, err := c.IssuedKeys(ctx, "factory", deal, 1)
				return len(keys) == 1 && keys[0].Key == lab.ID(), err
			}},
			"contexts": {all, func(c *api.Client) (bool, error) {
				pins, err := c.Contexts(ctx, "factory")
				return len(pins) == 1 && pins[0].Index == pinned, err
			}},
			"policies": {owner, func(c *api.Client) (bool, error) {
				policies, err := c.Policies(ctx)
				return len(policies) == 1 && policies[0].Source == "two", err
			}},
			"history": {owner, func(c *api.Client) (bool, error) {
				var texts string
				for p, err := range c.PolicyHistory(ctx, "factory", "hours") {
					if texts += p.Source; err != nil {
						return false, err
					}
				}
				return texts == "onetwo", nil
			}},
		} {
			for member, client := range as {
				got, err := row.read(client)
				if got != strings.Contains(row.readers, member) || err != nil && !errors.Is(err, api.ErrDenied) && !errors.Is(err, api.ErrNotFound) {
					t.Errorf("%s as %s: got %v, %v", name, member, got, err)
				}
			}
		}
	})

	t.Run("a node cannot plant a key", func(t *testing.T) {
		// Each of these receipts is genuine, and is of another statement.
		showing := func(index uint64) *api.Client {
			other := must(as["auditor"].ReceiptAt(ctx, index)).Marshal()
			return dial(t, ledger, ledger.Admin("recycler"), front(t, ledger, says(http.StatusOK, "%s", other)))
		}
		refused, err := as["factory"].Submit(ctx, contracts.PublishDataKey{ID: contracts.DataKeyID{1}, SealScope: deal, Epoch: 1, Wrapped: []byte("planted")})
		if err == nil {
			t.Fatal("an id was used twice")
		}
		falsePin := dial(t, ledger, ledger.Admin("recycler"), front(t, ledger, func(w http.ResponseWriter, _ *http.Request, truth func() []byte) {
			fmt.Fprint(w, strings.Replace(string(truth()), `"sha256":"01`, `"sha256":"02`, 1))
		}))
		for name, err := range map[string]error{
			"another member's parameters": errorOf(showing(othersAuthority).Authority(ctx, "factory")),
			"another type of statement":   errorOf(showing(turned).Authority(ctx, "factory")),
			"another data key":            errorOf(showing(otherKey).DataKey(ctx, "factory", contracts.DataKeyID{1})),
			"a refused data key":          errorOf(showing(refused.Index).DataKey(ctx, "factory", contracts.DataKeyID{1})),
			"another epoch's key":         errorOf(showing(issuedNext).IssuedKey(ctx, "factory", deal, 1, lab.ID())),
			"another hash":                errorOf(falsePin.Contexts(ctx, "factory")),
		} {
			if !errors.Is(err, api.ErrUnavailable) || !strings.Contains(err.Error(), "is not") {
				t.Errorf("%s: got %v", name, err)
			}
		}
	})
}

func errorOf[T any](_ T, err error) error { return err }
