//go:build linux

package faults

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/contracts"
)

// settle ends the load, lets everything arrive, gathers the last evidence from the
// running nodes, and stops them.
func (r *run) settle() error {
	r.load.stopping.Store(true)
	r.load.workers.Wait()
	if err := r.awaitWhole(); err != nil {
		return err
	}
	if err := r.awaitMessages(); r.ctx.Err() == nil && err != nil {
		r.stalled(err) // The rest of the evidence will show which are missing.
	}
	if err := r.each([]string{theTap, theRelay}, (*process).stop); err != nil {
		return err
	}
	last, err := r.log("the last batch", r.sightings("carrier/truck", 1)...)
	if err != nil {
		return err
	}
	for i, name := range nodeNames {
		if err := r.await(name+" to have the last write", func(ctx context.Context) error { return r.readBooks(ctx, i, last) }); err != nil {
			return err
		}
	}
	r.note(func(h *history) { h.settled = true })
	if err := r.anchorReceipts(); err != nil {
		return err
	}
	r.audit()
	for _, name := range nodeNames {
		if err := r.processes[name].stop(); err != nil {
			return err
		}
		r.audit("--offline", r.nodeDir(name))
	}
	return nil
}

// awaitMessages waits until the last message has passed the tap and the relay.
func (r *run) awaitMessages() error {
	return r.await("the tap and the relay to finish", func(ctx context.Context) error {
		client := r.clients["auditor"][0]
		var undelivered error
		var last published
		var count int
		r.note(func(h *history) {
			undelivered, count = h.undelivered(), len(h.published)
			if count > 0 {
				last = h.published[count-1]
			}
		})
		if count == 0 || undelivered != nil {
			return undelivered
		}
		a, err := client.Agreement(ctx, r.load.relayed)
		if err != nil {
			return err
		}
		if a.Meter.Sent < uint64(count) {
			return fmt.Errorf("the relay has logged %d of %d deliveries", a.Meter.Sent, count)
		}
		for e, err := range client.Query(ctx, api.Query{Digest: last.digest}) {
			if err != nil || e.Observer == tapObserver {
				return err
			}
		}
		return errors.New("the tap has not logged the last message")
	})
}

// readBooks reads a node's state, once that covers an entry after which none changes it.
func (r *run) readBooks(ctx context.Context, node int, last uint64) (err error) {
	client, b := r.clients["auditor"][node], books{node: nodeNames[node]}
	if _, err := client.ReceiptAt(ctx, last); err != nil {
		return err
	}
	if b.accounts, err = client.Accounts(ctx); err != nil {
		return err
	}
	var meter contracts.Meter
	for a, err := range client.Agreements(ctx, "") {
		if err != nil {
			return err
		}
		if b.agreements = append(b.agreements, a); a.ID == r.load.relayed {
			meter = a.Meter
		}
	}
	r.note(func(h *history) { h.books, h.meter = append(h.books, b), meter })
	return nil
}

// anchorReceipts does what the holder of old receipts does with a newer trust file.
func (r *run) anchorReceipts() error {
	return r.await("old receipts to be anchored", func(ctx context.Context) error {
		trust, err := r.clients["auditor"][0].Trust(ctx)
		if err != nil {
			return err
		}
		client, err := api.NewClient(api.Config{URLs: r.network.URLs(), Signer: r.network.Admin("auditor"), Trust: trust})
		if err != nil {
			return err
		}
		defer client.Close()
		var anchored []issued
		r.note(func(h *history) { anchored = slices.Clone(h.receipts) })
		for i := range anchored {
			proof, err := client.Anchor(ctx, anchored[i].receipt)
			if errors.Is(err, api.ErrUnavailable) {
				return err
			} else if err == nil { // One that is at fault stays as it was, for the checker.
				anchored[i].receipt = proof
			}
		}
		r.note(func(h *history) { h.extended, h.anchored = trust, anchored })
		return nil
	})
}

func (r *run) audit(args ...string) {
	err := r.foil(append([]string{"audit"}, args...)...)
	r.note(func(h *history) { h.audits = append(h.audits, err) })
}

// readDisks takes each node's log from its files, and not on its word.
func (r *run) readDisks() {
	for _, name := range nodeNames {
		entries, err := readLog(r.t.Context(), r.nodeDir(name))
		r.history.logs = append(r.history.logs, nodeLog{name, entries, err})
	}
}

func readLog(ctx context.Context, dir string) (entries [][]byte, err error) {
	disk, err := chain.OpenCopy(dir)
	if err != nil {
		return nil, err
	}
	defer disk.Close()
	const width = 256
	for first := uint64(0); first < disk.Size(); first += width {
		bundle, err := disk.Tile(ctx, -1, first/width, int(min(width, disk.Size()-first)))
		if err != nil {
			return entries, err
		}
		for len(bundle) > 0 {
			end := 2 + int(binary.BigEndian.Uint16(bundle))
			entries, bundle = append(entries, bundle[2:end]), bundle[end:]
		}
	}
	return entries, nil
}
