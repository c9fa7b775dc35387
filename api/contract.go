package api

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// Templates returns every template by name, without its source.
func (c *Client) Templates(ctx context.Context) ([]contracts.Template, error) {
	return list[contracts.Template](ctx, c, reading, request{path: "/v1/templates"})
}

// Template returns a template whose source has the hash that it states. Contracts
// name that hash, so what a party reads is what will run.
func (c *Client) Template(ctx context.Context, name string) (*contracts.Template, error) {
	return ask(ctx, c, reading, func(ctx context.Context, n *node) (*contracts.Template, error) {
		t, err := fetchJSON[contracts.Template](ctx, c, n, request{path: "/v1/templates/" + url.PathEscape(name)})
		if err == nil && (t.Name != name || t.Hash != sha256.Sum256([]byte(t.Source))) {
			return nil, errors.New("the node's template does not have the name or the hash that it should")
		}
		return t, err
	})
}

// Contracts yields the contracts to which the caller's member is a party, or all
// for an auditor, oldest first.
func (c *Client) Contracts(ctx context.Context) iter.Seq2[contracts.Contract, error] {
	return pages[contracts.Contract](ctx, c, "/v1/contracts", nil)
}

func contractPath(id uint64) string { return "/v1/contracts/" + strconv.FormatUint(id, 10) }

// Contract returns a contract. Its Offer and Hash are proved; how far it has come
// is the node's word.
func (c *Client) Contract(ctx context.Context, id uint64) (*contracts.Contract, error) {
	contract, err := get[contracts.Contract](ctx, c, reading, request{path: contractPath(id)})
	if err != nil {
		return nil, err
	}
	offer, _, err := provedBody[contracts.OpenContract](ctx, c, id)
	if err != nil {
		return nil, err
	}
	contract.ID, contract.Offer, contract.Hash = id, offer, offer.Hash()
	return contract, nil
}

// provedBody returns the statement at an index, which a node has said is one of
// type B that took effect, and its entry.
func provedBody[B contracts.Body](ctx context.Context, c *Client, index uint64) (body B, e *entry.Entry, err error) {
	r, err := c.ReceiptAt(ctx, index)
	if err != nil {
		return body, nil, fmt.Errorf("proving entry %d: %w", index, err)
	}
	if e, err = entry.Parse(r.Entry); err != nil {
		return body, nil, err
	}
	if e.Statement != nil && contracts.Code(e.Statement.Outcome) == contracts.OK {
		said, err := contracts.ReadStatement(e.Statement.JWS)
		if err != nil {
			return body, nil, fmt.Errorf("this program cannot read entry %d; upgrade it: %w", index, err)
		}
		if body, ok := said.Body.(B); ok {
			return body, e, nil
		}
	}
	return body, nil, misreported("entry %d is not a statement of the right type that took effect", index)
}

// misreported is for an answer that receipts contradict.
func misreported(format string, args ...any) error {
	return fmt.Errorf("%w: the node's answer is false: %s; use another node", ErrUnavailable, fmt.Sprintf(format, args...))
}

// ContractSteps yields what each statement did to a contract, in order, beginning
// at a log index.
func (c *Client) ContractSteps(ctx context.Context, id, since uint64) iter.Seq2[contracts.ContractStep, error] {
	return pages[contracts.ContractStep](ctx, c, contractPath(id)+"/steps", url.Values{"since": {strconv.FormatUint(since, 10)}})
}

// ContractGrants are the grants in force at one time, on one node's word.
type ContractGrants struct {
	At      time.Time                 `json:"at"`
	Changed uint64                    `json:"changed" doc:"The newest entry that changed any contract's grants"`
	Grants  []contracts.ContractGrant `json:"grants"`
}

// ContractGrants returns the grants in force under the contracts to which the
// caller's member is a party, or under all for an auditor.
func (c *Client) ContractGrants(ctx context.Context) (*ContractGrants, error) {
	return get[ContractGrants](ctx, c, scanning, request{path: "/v1/contract-grants"})
}

// DryRun returns what one node says that a statement by the client's key would do
// now. Nothing is signed or logged. A refusal is in the preview, not the error.
func (c *Client) DryRun(ctx context.Context, body contracts.ContractBody) (*contracts.Preview, error) {
	encoded, err := strictjson.Marshal(body)
	if err != nil {
		return nil, err
	}
	r, err := postJSON("/v1/dry-run", wire.DryRun{Type: body.Type(), Body: encoded})
	if err != nil {
		return nil, err
	}
	return get[contracts.Preview](ctx, c, reading, r)
}
