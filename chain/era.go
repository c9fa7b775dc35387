package chain

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// An era is what the committed log says about who runs the ledger. It never
// changes; a handover or its seal makes a new one.
type era struct {
	// trust holds every handover that has been sealed.
	trust *receipt.Trust
	// rosters has the founding roster and that of each sealed handover.
	rosters []entry.Roster
	// incoming is the roster of a handover that awaits its seal, or nil.
	incoming entry.Roster
	// sealSize is the size of the checkpoint that will seal it.
	sealSize uint64

	signers *checkpoint.Signers
	// self is this node on the roster; it has no name if it is not there.
	self entry.Node
	// cosigner is nil unless this node is a validator.
	cosigner *checkpoint.Signer
}

// roster returns the nodes that vouch for the log as it stands.
func (e *era) roster() entry.Roster { return e.rosters[len(e.rosters)-1] }

// previous returns the roster before the last sealed handover, or nil.
func (e *era) previous() entry.Roster {
	if len(e.rosters) < 2 {
		return nil
	}
	return e.rosters[len(e.rosters)-2]
}

// handoversBefore returns the handovers that lead to the validators of a size.
func handoversBefore(trust *receipt.Trust, size uint64) []receipt.Handover {
	all := trust.Handovers()
	n := len(all)
	for n > 0 && all[n-1].Index+1 >= size {
		n--
	}
	return all[:n:n]
}

func rostersOf(trust *receipt.Trust) ([]entry.Roster, error) {
	rosters := []entry.Roster{trust.Genesis().Roster}
	for _, h := range trust.Handovers() {
		e, err := entry.Parse(h.Entry)
		if err != nil {
			return nil, err
		}
		rosters = append(rosters, e.Handover.Roster)
	}
	return rosters, nil
}

// enterEra reads the era from the committed log. Only the log's writer calls it.
func (n *Node) enterEra() error {
	var handovers []uint64
	e := new(era)
	err := n.View(func(v contracts.View) error {
		handovers = v.Handovers()
		if index, _, pending := v.PendingHandover(); pending {
			e.incoming, e.sealSize = v.Roster(), index+1
			handovers = slices.DeleteFunc(handovers, func(h uint64) bool { return h == index })
		}
		return nil
	})
	if err != nil {
		return err
	}
	if e.trust, err = n.trustThrough(handovers); err != nil {
		return err
	}
	if e.rosters, err = rostersOf(e.trust); err != nil {
		return err
	}
	if e.signers, err = checkpoint.NewSigners(e.trust.Ledger(), e.roster()); err != nil {
		return err
	}
	own := n.keys.Node("", "", false, "").Keys()
	if at := slices.IndexFunc(e.roster(), func(node entry.Node) bool { return slices.Equal(node.Keys(), own) }); at >= 0 {
		e.self = e.roster()[at]
	}
	if e.self.Validator {
		cosigner, err := checkpoint.NewCosigner(e.self.Name, n.keys.checkpoint)
		if err != nil {
			return err
		}
		e.cosigner = &cosigner
	}
	n.era.Store(e)
	n.admitPeers()
	return nil
}

// trustThrough proves the sealed handovers at the given indexes from the log.
func (n *Node) trustThrough(indexes []uint64) (*receipt.Trust, error) {
	trust, err := receipt.NewTrust(n.cfg.Trust.GenesisEntry())
	if err != nil {
		return nil, err
	}
	if known := n.era.Load(); known != nil {
		trust = known.trust
	}
	handovers, pinned := slices.Clone(trust.Handovers()), n.cfg.Trust.Handovers()
	for _, index := range indexes[len(handovers):] {
		h, err := handoverAt(n.log, index)
		if err != nil {
			return nil, readError(err)
		}
		if i := len(handovers); i < len(pinned) && (pinned[i].Index != index || !bytes.Equal(pinned[i].Entry, h.Entry)) {
			return nil, fmt.Errorf("handover %d in this node's log is not the one in its trust file: one of them is of a forked history", i+1)
		}
		handovers = append(handovers, h)
	}
	return trust.Extend(handovers)
}

// admitPeers tells the mesh who may connect.
func (n *Node) admitPeers() {
	e := n.era.Load()
	if len(n.cfg.Trust.Handovers()) > len(e.trust.Handovers()) {
		n.mesh.Admit(n.cfg.Trust.Roster())
		return
	}
	var nodes []entry.Node
	// Outgoing validators decide two more blocks after their seal.
	if running := n.engine.Load(); running != nil {
		nodes = slices.DeleteFunc(e.previous().Validators(), func(node entry.Node) bool { return !running.Deciding(node.ConsensusKey) })
	}
	n.mesh.Admit(slices.Concat(nodes, e.incoming, e.roster()))
}

// past serves the collector, for a note about a size that the log has passed.
func (n *Node) past(size uint64) (checkpoint.Tree, *checkpoint.Signers, error) {
	e := n.era.Load()
	root, rootErr := n.log.RootAt(size)
	signers, err := checkpoint.NewSigners(e.trust.Ledger(), e.rosters[len(handoversBefore(e.trust, size))])
	return checkpoint.Tree{Ledger: e.trust.Ledger(), Size: size, Root: root}, signers, errors.Join(rootErr, err)
}
