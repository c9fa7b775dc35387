package index

import (
	"context"
	"errors"
	"slices"
)

// freeze hands the active table to a flush. This is where Add waits for the
// disk: for the last flush, and for any tier with two merges' worth of runs.
// The caller holds mu.
func (x *Index) freeze() {
	for x.err == nil && (x.frozen != nil || x.crowded()) {
		x.changed.Wait()
	}
	if x.err != nil {
		return
	}
	t := x.active
	x.frozen, x.active = t, newTable(x.tableSize, t.covered)
	x.background(func() error { return x.flush(t) }, func() {})
}

// background runs work, and then done with mu held.
func (x *Index) background(work func() error, done func()) {
	x.workers.Go(func() {
		err := work()
		x.mu.Lock()
		defer x.mu.Unlock()
		if x.err == nil && !errors.Is(err, context.Canceled) {
			x.err = err
		}
		done()
		x.startMerges()
		x.changed.Broadcast()
	})
}

// flush moves a table's records to disk.
func (x *Index) flush(t *table) error {
	var added []*run
	if len(t.items) > 0 {
		r, err := x.writeRun(runInfo{items: int64(len(t.items)), covered: t.covered}, func(w *runWriter) error {
			for _, it := range t.sorted() {
				w.add(0, it)
			}
			return nil
		})
		if err != nil {
			return err
		}
		added = append(added, r)
	}
	err := x.save(func(m manifest) manifest { return manifest{t.covered, slices.Concat(m.runs, added)} })
	if err != nil {
		release(added)
	}
	return err
}

// tiers groups the runs by tier. Tiers never rise from older runs to newer,
// because a merge always takes the oldest runs of its own.
func (x *Index) tiers() [][]*run {
	var tiers [][]*run
	for runs := x.saved.runs; len(runs) > 0; {
		n := 1
		for n < len(runs) && runs[n].tier == runs[0].tier {
			n++
		}
		tiers, runs = append(tiers, runs[:n]), runs[n:]
	}
	return tiers
}

func (x *Index) crowded() bool {
	return slices.ContainsFunc(x.tiers(), func(runs []*run) bool { return len(runs) >= 2*x.fanIn })
}

// startMerges gives each tier a merge of its own, so that one of a billion
// records does not hold up the small ones. The caller holds mu.
func (x *Index) startMerges() {
	ctx := x.ctx
	if x.err != nil || ctx.Err() != nil {
		return
	}
	for _, runs := range x.tiers() {
		tier := runs[0].tier
		if len(runs) >= x.fanIn && !x.merging[tier] {
			x.merging[tier] = true
			x.background(func() error { return x.merge(ctx, runs[:x.fanIn]) }, func() { x.merging[tier] = false })
		}
	}
}

// merge replaces neighbouring runs with one.
func (x *Index) merge(ctx context.Context, inputs []*run) error {
	info := runInfo{covered: inputs[len(inputs)-1].covered, tier: inputs[0].tier + 1}
	for _, r := range inputs {
		info.items += r.items
	}
	merged, err := x.writeRun(info, func(w *runWriter) error { return interleave(ctx, w, inputs) })
	if err != nil {
		return err
	}
	err = x.save(func(m manifest) manifest {
		i := slices.Index(m.runs, inputs[0])
		return manifest{m.covered, slices.Concat(m.runs[:i], []*run{merged}, m.runs[i+len(inputs):])}
	})
	if err != nil {
		release([]*run{merged})
		return err
	}
	retire(inputs)
	return nil
}

// interleave writes the inputs' items in order. Only keys need comparing: for
// equal keys, the older run has the earlier entries.
func interleave(ctx context.Context, w *runWriter, inputs []*run) error {
	cursors := make([]*cursor, len(inputs))
	keys := make([]uint64, len(inputs))
	for i, r := range inputs {
		cursors[i] = &cursor{run: r, buf: make([]byte, bufferBlocks*blockSize)}
		if err := cursors[i].refill(); err != nil {
			return err
		}
		keys[i] = cursors[i].items[0].key
	}
	for len(cursors) > 0 {
		i := smallest(keys)
		c := cursors[i]
		w.add(0, c.items[c.place])
		if c.place++; c.place == len(c.items) {
			if err := errors.Join(c.refill(), writeError(w.err), ctx.Err()); err != nil {
				return err
			}
			if len(c.items) == 0 {
				cursors, keys = slices.Delete(cursors, i, i+1), slices.Delete(keys, i, i+1)
				continue
			}
		}
		keys[i] = c.items[c.place].key
	}
	return nil
}

// smallest returns the place of the first smallest key. With so few, a scan is
// quicker than a heap, whose branches cannot be predicted.
func smallest(keys []uint64) int {
	place, least := 0, keys[0]
	for i, key := range keys {
		if key < least {
			place = i
		}
		least = min(least, key)
	}
	return place
}

// cursor reads a run from start to end.
type cursor struct {
	run   *run
	next  int64 // the first block not yet read
	buf   []byte
	items []item
	place int
}

// refill reads the next items, and leaves none at the end of the run.
func (c *cursor) refill() error {
	leaves := c.run.levels[0]
	buf := c.buf[:min(bufferBlocks, leaves.blocks()-c.next)*blockSize]
	c.items, c.place = c.items[:0], 0
	if err := c.run.read(buf, c.next); err != nil {
		return err
	}
	for ; len(buf) > 0; c.next, buf = c.next+1, buf[blockSize:] {
		for i := range leaves.count(c.next) {
			c.items = append(c.items, block(buf).item(i))
		}
	}
	return nil
}
