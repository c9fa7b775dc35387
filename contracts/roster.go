package contracts

import (
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/internal/topic"
)

func checkNode(n entry.Node) error {
	// As a roster of its own, so that its four keys must differ.
	n.Validator = true
	return entry.Roster{n}.Check()
}

func findNode(roster entry.Roster, name string) int {
	return slices.IndexFunc(roster, func(n entry.Node) bool { return n.Name == name })
}

type addNode entry.Node

func (n addNode) check() error { return checkNode(entry.Node(n)) }

func (n addNode) enact(d *draft) Code {
	roster := d.Roster()
	switch m, code := d.currentMember(n.Member); {
	case code != OK:
		return code
	case m.Status == Suspended:
		return CodeMemberSuspended
	case findNode(roster, n.Name) >= 0:
		return CodeNodeExists
	}
	return d.handOver(append(roster, entry.Node(n)))
}

type rekeyNode entry.Node

func (n rekeyNode) check() error { return checkNode(entry.Node(n)) }

func (n rekeyNode) enact(d *draft) Code {
	roster := d.Roster()
	i := findNode(roster, n.Name)
	switch m, _ := d.Member(n.Member); {
	case i < 0:
		return CodeUnknownNode
	case roster[i].Member != n.Member:
		return CodeNodeOwner
	case roster[i] == entry.Node(n):
		return CodeNoChange
	case n.Validator && !roster[i].Validator && m.Status != Active:
		return CodeMemberSuspended
	}
	roster[i] = entry.Node(n)
	return d.handOver(roster)
}

type removeNode string

func (name removeNode) check() error { return topic.CheckMember(string(name)) }

func (name removeNode) enact(d *draft) Code {
	roster := d.Roster()
	i := findNode(roster, string(name))
	if i < 0 {
		return CodeUnknownNode
	}
	return d.handOver(slices.Delete(roster, i, i+1))
}

// workable returns OK if the roster can run the ledger.
func (d *draft) workable(roster entry.Roster) Code {
	if len(roster) > entry.MaxNodes {
		return CodeTooManyNodes
	}
	validating, trusted := map[string]bool{}, false
	for _, n := range roster.Validators() {
		if validating[n.Member] {
			return CodeSecondValidator
		}
		validating[n.Member] = true
		m, _ := d.Member(n.Member)
		trusted = trusted || m.Status == Active
	}
	if !trusted {
		return CodeLastValidator
	}
	return OK
}

// nodeKeyUse names the one use that a node's key has, for ever. A retired key
// can thus never come back as somebody else's, or sign for another purpose.
func nodeKeyUse(n entry.Node, slot int) string {
	return fmt.Sprintf("%s %s %d", n.Member, n.Name, slot)
}

func (d *draft) putRoster(roster entry.Roster) {
	d.put(atRoster, roster)
	for _, n := range roster {
		for slot, key := range n.Keys() {
			d.put(atNodeKey(key), nodeKeyUse(n, slot))
		}
	}
}

// handOver replaces the roster. It must be the last thing that a statement logs.
func (d *draft) handOver(roster entry.Roster) Code {
	for _, n := range roster {
		for slot, key := range n.Keys() {
			if use, known := load[string](d, atNodeKey(key)); known && use != nodeKeyUse(n, slot) {
				return CodeNodeKeyTaken
			}
		}
	}
	if code := d.workable(roster); code != OK {
		return code
	}
	d.head.Handovers++
	index := d.log(entry.Entry{Kind: entry.KindHandover, Handover: &entry.Handover{Number: d.head.Handovers, Roster: roster}})
	d.head.Pending = &pending{Index: index, Outgoing: d.Roster()}
	d.put(atHandover(d.head.Handovers), index)
	d.putRoster(roster)
	return OK
}

func (tx *Tx) note() []byte { return tx.encoded[1:] }

func (tx *Tx) admitSeal(h head) error {
	if h.Pending == nil {
		return refuse(CodeNoHandover)
	}
	signers, err := checkpoint.NewSigners(h.Ledger, h.Pending.Outgoing)
	if err != nil {
		return refusef(CodeBadSeal, "the outgoing roster: %v", err)
	}
	tree, _, err := signers.Open(tx.note())
	if err != nil {
		return refusef(CodeBadSeal, "the seal: %v", err)
	}
	if tree.Size != h.Pending.Index+1 || tree.Root != h.Pending.Root {
		return refusef(CodeBadSeal, "the seal is not of the log that ends with the handover at entry %d", h.Pending.Index)
	}
	return nil
}

func judgeSeal(l Ledger, h head, tx *Tx) (ruling, error) {
	if err := tx.admitSeal(h); err != nil {
		return ruling{}, err
	}
	h.Pending = nil
	d := newDraft(l, h, l.Size())
	return ruling{index: d.index, draft: d, first: d.encode(entry.Entry{Kind: entry.KindSeal, Seal: tx.note()})}, nil
}
