//go:build linux

package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// A history is all that a run saw, and all that the checker is given.
type history struct {
	seed  uint64
	steps []step
	// reached counts the steps that were begun.
	reached int
	dir     string
	// settled is set if the load ended and every node then had its last write. Until
	// then, something that is absent may only be late.
	settled bool

	genesis, extended *receipt.Trust
	// receipts are as they were issued, and anchored are the same for extended.
	receipts, anchored []issued
	falseReceipts      []error
	acks               []ack
	cosigned           []cosignature
	served             []served
	crashes            []crash
	logs               []nodeLog
	audits             []error

	issued contracts.Credits
	books  []books

	published []published
	delivered []delivery
	meter     contracts.Meter // Of the relayed agreement, at the end.

	// deaths are the ends of processes that no fault asked for, and stalls the waits in vain.
	deaths, stalls []string
	// usage is by life of a process, after each step.
	usage map[string][]usage
}

type (
	// An ack is an acknowledged statement, with the digests of its claims if it is a batch.
	ack struct {
		what string
		receipt.Proved
		digests [][32]byte
	}
	issued struct {
		receipt *receipt.Receipt
		message *receipt.Message // Nil for a statement.
	}
	cosignature struct {
		node string
		checkpoint.Tree
	}
	served struct{ node, note string }
	// A crash compares the largest size that a node had cosigned with that on its disk.
	crash struct {
		node         string
		fault        kind
		signed, kept uint64
		err          error
	}
	nodeLog struct {
		node    string
		entries [][]byte
		err     error
	}
	// books are one node's view at one moment. Only the last have the agreements.
	books struct {
		node       string
		accounts   []contracts.Account
		agreements []contracts.Agreement
	}
	// A published message was confirmed by the broker. Its view is what the relay makes of it.
	published struct {
		digest [32]byte
		view   string
	}
	delivery struct {
		number uint64
		view   string
	}
	// buffers are the databases' memtables and caches. heap leaves them out.
	usage struct{ goroutines, heap, resident, buffers int }
)

func (c crash) lost() bool { return c.err != nil || c.kept < c.signed }

// longest returns the log that the others are compared with.
func (h *history) longest() nodeLog {
	return slices.MaxFunc(h.logs, func(a, b nodeLog) int { return len(a.entries) - len(b.entries) })
}

func (h *history) faults() (count int) {
	for _, s := range h.steps[:h.reached] {
		count += len(s.faults)
	}
	return count
}

func (h *history) summary() string {
	return fmt.Sprintf("seed %d: %d faults; %d acknowledgements, %d entries, %d messages through the broker, %d cosignatures, %d crashed disks",
		h.seed, h.faults(), len(h.acks), len(h.longest().entries), len(h.published), len(h.cosigned), len(h.crashes))
}

// report gives the seed, the schedule and the evidence.
func (h *history) report(broken map[string]error) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\nFOIL_SEEDS=%d repeats this schedule. The processes' logs and files are in %s\n", h.summary(), h.seed, h.dir)
	for i, s := range h.steps {
		fmt.Fprintf(&b, "%4d  %v\n", i+1, s)
		if i+1 == h.reached && !h.settled {
			b.WriteString("      (the run ended here)\n")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(broken)) {
		fmt.Fprintf(&b, "BROKEN %s: %v\n", name, broken[name])
	}
	return b.String()
}
