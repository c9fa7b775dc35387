//go:build linux

package faults

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/pki"
)

// changed copies a list before it changes one item, since cases share a history.
func changed[T any](list []T, i int, change func(*T)) []T {
	list = slices.Clone(list)
	change(&list[i])
	return list
}

func (h *history) changeEntry(index uint64) {
	h.logs = changed(h.logs, 1, func(l *nodeLog) {
		l.entries = changed(l.entries, int(index), func(e *[]byte) { *e = l.entries[0] })
	})
}

func (h *history) appendEntry(encoded []byte) {
	h.logs = []nodeLog{{entries: append(slices.Clone(h.longest().entries), encoded)}}
}

func (h *history) grow(by usage) {
	var all []usage
	for i := range longLife {
		all = append(all, usage{i * by.goroutines, i * by.heap, i * by.resident, i * by.buffers})
	}
	h.usage = map[string][]usage{"node": all}
}

// testDamagedHistories shows that each invariant can fail. It damages a real history
// that has passed, in one way at a time.
func testDamagedHistories(t *testing.T, sound *history) {
	batch := sound.acks[slices.IndexFunc(sound.acks, func(a ack) bool { return len(a.digests) > 0 })]
	signed := slices.IndexFunc(sound.receipts, func(r issued) bool { return r.message != nil })
	final := slices.IndexFunc(sound.books, func(b books) bool { return b.agreements != nil })
	cases := []struct {
		invariant, evidence string
		damage              func(*history)
	}{
		{"acknowledged", "cannot be read", func(h *history) { h.logs = changed(h.logs, 1, func(l *nodeLog) { l.err = errors.New("torn") }) }},
		{"acknowledged", "has 9 entries", func(h *history) { h.logs = changed(h.logs, 1, func(l *nodeLog) { l.entries = l.entries[:9] }) }},
		{"acknowledged", "acknowledged as entry", func(h *history) { h.changeEntry(batch.Index) }},
		{"acknowledged", "claimed", func(h *history) { h.changeEntry(batch.Index + 1) }},
		{"durable", "its disk has", func(h *history) { h.crashes = changed(h.crashes, 0, func(c *crash) { c.kept = c.signed - 1 }) }},
		{"durable", "cannot be read", func(h *history) { h.crashes = []crash{{err: errors.New("torn")}} }},
		{"once", "statement", func(h *history) { h.appendEntry(h.acks[0].Entry) }},
		{"once", "spool", func(h *history) { h.appendEntry(signedAgain(t, batch.Entry)) }},
		{"roots", "entry 3 is", func(h *history) { h.changeEntry(3) }},
		{"roots", "served the root", func(h *history) {
			_, signatures, _ := strings.Cut(h.served[0].note, "\n\n")
			h.served = []served{{"liar", checkpoint.Tree{Ledger: "five", Size: 2}.Text() + "\n" + signatures}}
		}},
		{"cosignatures", "both", func(h *history) {
			h.cosigned = changed([]cosignature{h.cosigned[0], h.cosigned[0]}, 1, func(c *cosignature) { c.Root[0]++ })
		}},
		{"cosignatures", "log gives", func(h *history) { h.cosigned = changed(h.cosigned[:1], 0, func(c *cosignature) { c.Size++ }) }},
		{"cosignatures", "the longest log has", func(h *history) { h.cosigned = changed(h.cosigned, 0, func(c *cosignature) { c.Size = 1 << 40 }) }},
		{"quorum", "2 of 4", func(h *history) { h.served = []served{{note: signedBy(h.receipts[0], 2)}} }},
		{"quorum", "3 of 5", func(h *history) { h.served = []served{{note: signedBy(h.receipts[len(h.receipts)-1], 3)}} }},
		{"credits", "were issued", func(h *history) { h.issued++ }},
		{"credits", "by the meters", func(h *history) {
			h.books = changed(h.books, final, func(b *books) {
				b.accounts = changed(changed(b.accounts, 0, func(a *contracts.Account) { a.Balance++ }), 1, func(a *contracts.Account) { a.Balance-- })
			})
		}},
		{"receipts", "first trust file", func(h *history) {
			h.receipts = changed(h.receipts, signed, func(r *issued) { r.message = &receipt.Message{Body: []byte("other")} })
		}},
		{"receipts", "extended trust file", func(h *history) { h.anchored = h.receipts }},
		{"audit", "altered", func(h *history) { h.audits = []error{nil, errors.New("altered")} }},
		{"tap", "and not", func(h *history) { h.published = changed(h.published, 0, func(p *published) { p.digest[0]++ }) }},
		{"relay", "and not", func(h *history) { h.published = changed(h.published, 0, func(p *published) { p.view = "lost" }) }},
		{"relay", "delivered as number", func(h *history) { h.delivered = []delivery{{1, "a"}, {2, "a"}} }},
		{"relay", "was given to", func(h *history) { h.delivered = []delivery{{1, "a"}, {1, "b"}} }},
		{"relay", "the meter reads", func(h *history) { h.meter.Billed++ }},
		{"recovery", "panic", func(h *history) { h.deaths = []string{"panic"} }},
		{"progress", "waited", func(h *history) { h.stalls = []string{"waited"} }},
		{"flat", "grew", func(h *history) { h.grow(usage{goroutines: 3}) }},
		{"flat", "grew", func(h *history) { h.grow(usage{heap: 3 << 20}) }},
		{"flat", "grew", func(h *history) { h.grow(usage{resident: 9 << 20}) }},
		{"flat", "grew", func(h *history) { h.grow(usage{buffers: 13 << 20}) }},
	}
	tested := map[string]bool{}
	for i, c := range cases {
		h := *sound
		c.damage(&h)
		if err := invariants[c.invariant](&h); err == nil || !strings.Contains(err.Error(), c.evidence) {
			t.Errorf("case %d: %s gave %v, want %q", i, c.invariant, err, c.evidence)
		}
		tested[c.invariant] = true
	}
	if len(tested) != len(invariants) {
		t.Errorf("%d of the %d invariants were shown to fail", len(tested), len(invariants))
	}
}

// signedBy returns a receipt's checkpoint with only its first cosignatures.
func signedBy(r issued, count int) string {
	return regexp.MustCompile(`^(?s:.*?)\n\n` + strings.Repeat(`.*\n`, count)).FindString(r.receipt.Checkpoint)
}

// signedAgain returns a statement's entry with the same body under a new id.
func signedAgain(t *testing.T, encoded []byte) []byte {
	e, err := entry.Parse(encoded)
	must(t, err)
	s, err := contracts.ReadStatement(e.Statement.JWS)
	must(t, err)
	private, err := pki.GenerateKey("ES256")
	must(t, err)
	key, err := pki.NewSigner(private)
	must(t, err)
	again, err := contracts.Sign(key, s.Ledger, s.Body, time.Now())
	must(t, err)
	return []byte(strings.Replace(string(encoded), e.Statement.JWS, again, 1))
}
