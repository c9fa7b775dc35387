package api

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"sync"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// prove checks a receipt that a node sent, and returns it with its entry. The
// receipt then also verifies under the trust file of the genesis.
func (c *Client) prove(ctx context.Context, n *node, file []byte) (*receipt.Receipt, *entry.Entry, error) {
	r, err := receipt.Parse(file)
	if err != nil {
		return nil, nil, fmt.Errorf("the node's receipt is unreadable: %v", err)
	}
	e, head, err := c.verifier.Open(r)
	if c.lacksAnchor(r, err) {
		if r, err = c.anchorAt(ctx, n, r); err == nil {
			e, head, err = c.verifier.Open(r)
		}
	}
	if err != nil {
		return nil, nil, fmt.Errorf("the node's receipt proves nothing: %v", err)
	}
	// A node may leave out handovers that this client knows and others do not.
	if known := c.trust.Handovers(); len(r.Handovers) < len(known) {
		r.Handovers = known
	}
	c.noteSize(head.Size)
	return r, e, nil
}

// lacksAnchor reports whether a consistency proof might cure a failure to open r.
func (c *Client) lacksAnchor(r *receipt.Receipt, failure error) bool {
	cause, ok := errors.AsType[*receipt.Error](failure)
	size, pinned := c.pinOf(r)
	return ok && cause.Code == receipt.Retired && size < pinned
}

// pinOf returns the size that r claims, and the size at which its validators
// retired, or zero.
func (c *Client) pinOf(r *receipt.Receipt) (size, pinned uint64) {
	tree, _, err := checkpoint.Split([]byte(r.Checkpoint))
	if err != nil {
		return 0, 0
	}
	pinned, _ = c.trust.Pin(tree.Size)
	return tree.Size, pinned
}

func (c *Client) anchorAt(ctx context.Context, n *node, r *receipt.Receipt) (*receipt.Receipt, error) {
	size, pinned := c.pinOf(r)
	query := url.Values{"older": {strconv.FormatUint(size, 10)}, "newer": {strconv.FormatUint(pinned, 10)}}
	answer, err := fetchJSON[wire.Consistency](ctx, c, n, request{path: "/v1/consistency", query: query})
	if err != nil {
		return nil, err
	}
	anchored := *r
	// With the handovers it also verifies under the trust file of the genesis.
	anchored.Consistency, anchored.Handovers = answer.Proof, c.trust.Handovers()
	return &anchored, nil
}

// Anchor returns a receipt that the client's trust file accepts. One from before
// a handover that the file pins gains the consistency proof to it, and any other
// comes back as it is. If the receipt is at fault, the error is a [*receipt.Error].
func (c *Client) Anchor(ctx context.Context, r *receipt.Receipt) (*receipt.Receipt, error) {
	_, _, failure := c.verifier.Open(r)
	if failure == nil {
		return r, nil
	}
	if r == nil || !c.lacksAnchor(r, failure) {
		return nil, failure
	}
	anchored, err := ask(ctx, c, reading, func(ctx context.Context, n *node) (*receipt.Receipt, error) {
		anchored, err := c.anchorAt(ctx, n, r)
		if err != nil {
			return nil, err
		}
		if _, _, err := c.verifier.Open(anchored); err != nil {
			return nil, errDoubtful
		}
		return anchored, nil
	})
	if errors.Is(err, errDoubtful) {
		return nil, failure
	}
	return anchored, err
}

// ReceiptAt returns the receipt of any entry that the caller may see.
func (c *Client) ReceiptAt(ctx context.Context, index uint64) (*receipt.Receipt, error) {
	return ask(ctx, c, reading, func(ctx context.Context, n *node) (*receipt.Receipt, error) {
		file, err := c.fetch(ctx, n, request{path: "/v1/receipts/" + strconv.FormatUint(index, 10)})
		if err != nil {
			return nil, err
		}
		r, _, err := c.prove(ctx, n, file)
		if err == nil && r.Index != index {
			return nil, fmt.Errorf("the node sent the receipt of entry %d in place of %d", r.Index, index)
		}
		return r, err
	})
}

// Trust returns the client's trust, extended by the longest line of handovers that
// any node knows. It asks them all, since a retired validator gains by withholding
// its own retirement. If two lines conflict, the error wraps a [*receipt.Error].
//
// The client itself goes on using the trust that it was given.
func (c *Client) Trust(ctx context.Context) (*receipt.Trust, error) {
	var mu sync.Mutex
	offers := map[*node]*receipt.Trust{}
	_, err := ask(ctx, c, canvassing, func(ctx context.Context, n *node) (struct{}, error) {
		offered, err := c.trustFrom(ctx, n)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			offers[n], err = offered, errDoubtful
		}
		return struct{}{}, err
	})
	mu.Lock()
	defer mu.Unlock()
	switch {
	case len(offers) == 0:
		return nil, err
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
	longest, from := c.trust, ""
	for _, n := range c.nodes {
		if offers[n] == nil {
			continue
		}
		extended, err := longest.Extend(offers[n].Handovers())
		if err != nil {
			return nil, fmt.Errorf("%s and %s show different handovers; tell the other members: %w", from, n.url, err)
		}
		if len(extended.Handovers()) > len(longest.Handovers()) {
			longest, from = extended, n.url
		}
	}
	return longest, nil
}

func (c *Client) trustFrom(ctx context.Context, n *node) (*receipt.Trust, error) {
	file, err := c.fetch(ctx, n, request{path: "/v1/trust"})
	if err != nil {
		return nil, err
	}
	offered, err := receipt.ParseTrust(file)
	if err == nil && offered.Ledger() != c.Ledger() {
		err = errors.New("it is another ledger's")
	}
	if err == nil {
		offered, err = c.trust.Extend(offered.Handovers())
	}
	if err != nil {
		return nil, fmt.Errorf("the node's trust file does not extend the one in hand: %v", err)
	}
	return offered, nil
}

// Checkpoint returns a node's newest checkpoint, once it has checked that a
// quorum of the present validators signed it.
func (c *Client) Checkpoint(ctx context.Context) (receipt.Checkpoint, error) {
	return ask(ctx, c, reading, func(ctx context.Context, n *node) (receipt.Checkpoint, error) {
		note, err := c.fetch(ctx, n, request{path: "/checkpoint"})
		if err != nil {
			return receipt.Checkpoint{}, err
		}
		return (&heads{client: c, node: n, trust: c.trust}).open(ctx, note)
	})
}

// heads checks one node's checkpoints, following the handovers that it shows.
// What it learns stays here, so one node's handovers never bind another's.
type heads struct {
	client *Client
	node   *node
	trust  *receipt.Trust
}

func (h *heads) open(ctx context.Context, note []byte) (receipt.Checkpoint, error) {
	head, err := h.trust.Open(note)
	if err != nil {
		extended, trustErr := h.client.trustFrom(ctx, h.node)
		if trustErr != nil {
			return head, trustErr
		}
		h.trust = extended
		head, err = extended.Open(note)
	}
	if err != nil {
		return head, fmt.Errorf("the node's checkpoint proves nothing: %v", err)
	}
	if pinned, retired := h.trust.Pin(head.Size); retired && head.Size < pinned {
		return receipt.Checkpoint{}, errors.New("the node's checkpoint is from validators who have retired")
	}
	h.client.noteSize(head.Size)
	return head, nil
}
