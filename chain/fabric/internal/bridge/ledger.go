package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/chain/receipt"
)

// A Node is one copy of the log, such as an [api.Replica]. Nothing that it says is believed.
type Node interface {
	String() string
	Checkpoint(ctx context.Context) ([]byte, error)
	Handovers(ctx context.Context) ([]receipt.Handover, error)
	tree.Source
}

// lookWithin keeps a node that answers slowly from holding up the round.
const lookWithin = 20 * time.Second

// A head is a checkpoint that a quorum signed, in any history of the ledger.
type head struct {
	receipt.Checkpoint
	signed evidence.Head
	from   string
}

func openHead(trust *receipt.Trust, signed evidence.Head, from string) (head, error) {
	c, err := signed.Open(trust)
	if err != nil {
		return head{}, fmt.Errorf("%s: %w", from, err)
	}
	return head{c, signed, from}, nil
}

// current reports whether the trust's present validators signed h, or those to whom
// h's handovers lead from them.
func (h head) current(trust *receipt.Trust) bool {
	extended, err := trust.Extend(h.signed.Handovers)
	if err != nil {
		return false
	}
	_, err = extended.Open([]byte(h.signed.Checkpoint))
	all := extended.Handovers()
	return err == nil && (len(all) == 0 || h.Size > all[len(all)-1].Index)
}

// A survey is what the nodes show at one moment.
type survey struct {
	// heads has the most advanced first. Handovers count before size, since retired
	// validators can sign any length.
	heads   []head
	sources []tree.Source
	// unchecked says why a node has no head, or one that could not be held to the anchors.
	unchecked []error
}

func (b *Bridge) survey(ctx context.Context) (s survey, _ error) {
	ctx, cancel := context.WithTimeout(ctx, lookWithin)
	defer cancel()
	heads, failures := make([]head, len(b.Nodes)), make([]error, len(b.Nodes))
	var wg sync.WaitGroup
	for i, node := range b.Nodes {
		wg.Go(func() { heads[i], failures[i] = b.look(ctx, node) })
	}
	wg.Wait()
	for i, err := range failures {
		if err == nil {
			s.heads, s.sources = append(s.heads, heads[i]), append(s.sources, b.Nodes[i])
		} else {
			s.unchecked = append(s.unchecked, err)
		}
	}
	if len(s.heads) == 0 {
		if err := errors.Join(failures...); errors.Is(err, api.ErrDenied) {
			return s, err
		}
		return s, fmt.Errorf("%w: %v", api.ErrUnavailable, errors.Join(failures...))
	}
	slices.SortStableFunc(s.heads, func(x, y head) int {
		return cmp.Or(cmp.Compare(len(y.signed.Handovers), len(x.signed.Handovers)), cmp.Compare(y.Size, x.Size))
	})
	return s, nil
}

func (b *Bridge) look(ctx context.Context, node Node) (head, error) {
	note, err := node.Checkpoint(ctx)
	if err != nil {
		return head{}, fmt.Errorf("%s: %w", node, err)
	}
	// Read second, the handovers reach at least as far as the checkpoint.
	handovers, err := node.Handovers(ctx)
	if err != nil {
		return head{}, fmt.Errorf("%s: %w", node, err)
	}
	return openHead(b.Trust, evidence.Head{Checkpoint: string(note), Handovers: handovers}, node.String())
}

// tree returns the hashes under a checkpoint, from whichever nodes have them.
func (s survey) tree(ctx context.Context, c receipt.Checkpoint) (*tree.Tree, error) {
	t, err := tree.Open(ctx, c.Size, c.Root, s.sources...)
	return t, unproved(err)
}

// unproved marks a failure to get hashes, which says nothing against the ledger.
func unproved(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: no node gives the hashes for a proof: %v", api.ErrUnavailable, err)
}

// conflict returns the evidence that two heads are of different histories, or nil if
// one begins with the other. An error means that no node has the hashes that would tell.
func (s survey) conflict(ctx context.Context, shorter, longer head) (*evidence.Fork, error) {
	if shorter.Size > longer.Size {
		shorter, longer = longer, shorter
	}
	root, proof := longer.Root, [][]byte{}
	if shorter.Size < longer.Size {
		t, err := s.tree(ctx, longer.Checkpoint)
		if err != nil {
			return nil, err
		}
		if root, err = t.RootAt(ctx, shorter.Size); err == nil && root != shorter.Root {
			proof, err = t.ProveConsistency(ctx, shorter.Size)
		}
		if err != nil {
			return nil, unproved(err)
		}
	}
	if root == shorter.Root {
		return nil, nil
	}
	return &evidence.Fork{Shorter: shorter.signed, Longer: longer.signed, Root: root[:], Proof: proof}, nil
}
