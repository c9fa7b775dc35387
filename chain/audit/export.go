package audit

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/internal/match"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/pki"
)

// ExportConfig describes a bundle of evidence.
type ExportConfig struct {
	Client *api.Client
	Trust  *receipt.Trust
	Query  api.Query
	// Complete adds every entry of the query's period, whoever it concerns, so that
	// a verifier can apply the query again. It takes an auditor.
	Complete bool
	// Dir must not exist. It appears whole or not at all.
	Dir string
	// Progress, if set, is told now and then how many entries of the period have been read.
	Progress func(done, total uint64)
}

type exporter struct {
	ExportConfig
	source Source
	head   *view
	tree   *tree.Tree
	// selected and related are encoded entries by index.
	selected, related map[uint64][]byte
	size              int
	holders           map[pki.KeyID]string
}

// Export writes a query's entries with their proofs, the keys and agreements behind
// them and a report, for [evidence.Verify] to check.
func Export(ctx context.Context, cfg ExportConfig) (_ *evidence.Summary, err error) {
	cfg.Dir = filepath.Clean(cfg.Dir)
	if _, err := os.Lstat(cfg.Dir); err == nil {
		return nil, fmt.Errorf("%s exists, and is never overwritten: choose another name", cfg.Dir)
	}
	staged, err := os.MkdirTemp(filepath.Dir(cfg.Dir), filepath.Base(cfg.Dir)+".*.partial")
	if err != nil {
		return nil, fmt.Errorf("writing %s: %w", cfg.Dir, errors.Unwrap(err))
	}
	defer func() { err = errors.Join(err, os.RemoveAll(staged)) }()
	x := &exporter{ExportConfig: cfg, selected: map[uint64][]byte{}, related: map[uint64][]byte{}, holders: map[pki.KeyID]string{}}
	b, err := x.gather(ctx, staged)
	if err != nil {
		return nil, err
	}
	summary, err := b.Write(staged, cfg.Trust)
	if _, refused := errors.AsType[*receipt.Error](err); refused {
		return nil, fmt.Errorf("the nodes' answers do not make a sound bundle: %w", err)
	} else if err != nil {
		return nil, err
	}
	if err := os.Rename(staged, cfg.Dir); err != nil {
		return nil, err
	}
	return summary, disk.SyncDir(filepath.Dir(cfg.Dir))
}

func (x *exporter) gather(ctx context.Context, dir string) (b *evidence.Bundle, err error) {
	if err := x.findHead(ctx); err != nil {
		return nil, err
	}
	b = &evidence.Bundle{Head: x.head.head, Selection: selectionOf(x.Query)}
	if x.Complete {
		// The node refuses a misspelt kind or name, whose absence would otherwise be proved.
		if _, err = x.Client.Page(ctx, x.Query, 1); err == nil {
			b.Range, err = x.readRange(ctx, b.Selection, filepath.Join(dir, evidence.RangeFile))
		}
	} else {
		err = x.ask(ctx, x.Query, x.selected)
	}
	if err != nil {
		return nil, err
	}
	if err := x.addContext(ctx); err != nil {
		return nil, err
	}
	if b.Entries, err = x.prove(ctx, x.selected); err != nil {
		return nil, err
	}
	b.Context, err = x.prove(ctx, x.related)
	return b, err
}

func selectionOf(q api.Query) evidence.Selection {
	hex := func(d api.Digest) string {
		if d == (api.Digest{}) {
			return ""
		}
		return d.String()
	}
	return evidence.Selection{
		Since: q.Since.UTC(), Until: q.Until.UTC(), From: q.From, To: q.To, Kinds: q.Kinds, Member: q.Member, Subject: q.Subject,
		Observer: q.Observer, Signer: q.Signer, Key: q.Key, Topic: q.Topic, Agreement: q.Agreement, Conversation: q.Conversation,
		Digest: hex(q.Digest), DerivedFrom: hex(q.DerivedFrom), Type: q.Type, Outcome: q.Outcome,
	}
}

// findHead takes the checkpoint of the first node that has a sound one.
func (x *exporter) findHead(ctx context.Context) error {
	var failures []error
	for _, node := range x.Client.Replicas() {
		head, err := look(ctx, x.Trust, node)
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", node, err))
			continue
		}
		// From here on, the client takes no answer from a node that has less.
		if seen, err := x.Client.Checkpoint(ctx); err != nil {
			return err
		} else if seen.Size < head.Size {
			return fmt.Errorf("%w: the nodes are not level; try again", api.ErrUnavailable)
		}
		x.source, x.head = node, head
		x.tree, err = head.tree(ctx, []tree.Source{node})
		return err
	}
	return errors.Join(failures...)
}

func (x *exporter) add(to map[uint64][]byte, index uint64, encoded []byte) error {
	to[index] = slices.Clone(encoded)
	if x.size += len(encoded); len(to) > evidence.MaxEntries || x.size > evidence.MaxFileSize {
		return fmt.Errorf("a bundle holds at most %d entries and %d MiB; narrow the query, or export it a period at a time",
			evidence.MaxEntries, evidence.MaxFileSize>>20)
	}
	return nil
}

// ask adds what a node says that the query selects under the checkpoint.
func (x *exporter) ask(ctx context.Context, q api.Query, to map[uint64][]byte) error {
	q.To, q.Newest, q.Raw = min(cmp.Or(q.To, x.head.Size), x.head.Size), false, true
	if q.From >= q.To {
		return nil
	}
	for e, err := range x.Client.Query(ctx, q) {
		if err == nil {
			err = x.add(to, e.Index, e.Raw)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readRange copies the period with one entry more at each end, which shows that it ends there.
func (x *exporter) readRange(ctx context.Context, s evidence.Selection, path string) (*evidence.Range, error) {
	selector, err := s.Selector(func(id pki.KeyID) (string, error) { return x.addKey(ctx, id) })
	if err != nil {
		return nil, err
	}
	r := &evidence.Range{To: min(cmp.Or(s.To, x.head.Size), x.head.Size)}
	if !s.Until.IsZero() {
		end, err := x.indexAt(ctx, s.Until)
		if r.To = min(r.To, end+1); err != nil {
			return nil, err
		}
	}
	begin, err := x.indexAt(ctx, s.Since)
	if err != nil {
		return nil, err
	}
	r.From = min(max(s.From, max(begin, 1)-1), r.To-1)
	_, err = disk.StreamNew(path, 0o644, func(w io.Writer) error { return x.copyRange(ctx, r, selector, bufio.NewWriterSize(w, 1<<20)) })
	if err != nil {
		return nil, err
	}
	before, err := x.tree.Frontier(ctx, r.From)
	if err == nil {
		r.Before = before.Peaks()
		r.Proof, err = x.tree.ProveConsistency(ctx, r.To)
	}
	return r, err
}

func (x *exporter) copyRange(ctx context.Context, r *evidence.Range, selector *evidence.Selector, w *bufio.Writer) error {
	for b, err := range bundles(ctx, x.source, r.From, r.To) {
		if err != nil {
			return err
		}
		for index := max(b.First, r.From); index <= b.Last; index++ {
			encoded := b.entries[index-b.First]
			// Flush reports a failure of these.
			_, _ = w.Write(binary.BigEndian.AppendUint16(w.AvailableBuffer(), uint16(len(encoded))))
			_, _ = w.Write(encoded)
			selected, err := selector.Selects(index, encoded)
			if selected {
				err = x.add(x.selected, index, encoded)
			}
			if err != nil {
				return err
			}
		}
		if x.Progress != nil {
			x.Progress(b.Last+1-r.From, r.To-r.From)
		}
	}
	return w.Flush()
}

// indexAt returns the first entry that was logged at or after t, or the log's size.
func (x *exporter) indexAt(ctx context.Context, t time.Time) (_ uint64, failure error) {
	index := sort.Search(int(x.head.Size), func(i int) bool {
		if failure != nil || t.IsZero() {
			return true
		}
		var b *bundle
		if b, failure = readBundle(ctx, x.source, Span{uint64(i - i%tree.Width), uint64(i)}); failure != nil {
			return true
		}
		_, logged := entry.Peek(b.entries[i%tree.Width])
		return !logged.Before(t)
	})
	return uint64(index), failure
}

// addContext adds the genesis, each agreement that an entry names with the statements
// about it, and each key with the statements of its life.
func (x *exporter) addContext(ctx context.Context) error {
	x.related[0] = x.Trust.GenesisEntry()
	agreements := map[uint64]bool{0: true}
	for _, index := range slices.Sorted(maps.Keys(x.selected)) {
		if _, err := entry.Parse(x.selected[index]); err != nil {
			return fmt.Errorf("the node's entry %d: %w", index, err)
		}
		f, err := match.Read(match.Logged{Index: index, Bytes: x.selected[index]}, func(id pki.KeyID) (string, error) { return x.addKey(ctx, id) })
		if err == nil && f.Body != nil {
			_, err = x.addKey(ctx, f.Key)
		}
		if err == nil && !agreements[f.Agreement] {
			agreements[f.Agreement] = true
			err = x.ask(ctx, api.Query{Agreement: f.Agreement, Kinds: []string{"agreement"}}, x.related)
			err = cmp.Or(err, x.ask(ctx, api.Query{Agreement: f.Agreement, Kinds: []string{"statement"}, Outcome: "ok"}, x.related))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addKey returns a key's subject.
func (x *exporter) addKey(ctx context.Context, id pki.KeyID) (string, error) {
	if subject, known := x.holders[id]; known {
		return subject, nil
	}
	key, err := x.Client.Key(ctx, id)
	if err != nil {
		return "", fmt.Errorf("key %s: %w", id, err)
	}
	x.holders[id] = key.Subject
	indexes := []uint64{key.Index}
	for _, event := range key.History {
		indexes = append(indexes, event.Index)
	}
	for _, index := range indexes {
		if index == 0 || index >= x.head.Size || x.related[index] != nil {
			continue
		}
		r, err := x.Client.ReceiptAt(ctx, index)
		if err == nil {
			err = x.add(x.related, index, r.Entry)
		}
		if err != nil {
			return "", fmt.Errorf("entry %d, in the life of key %s: %w", index, id, err)
		}
	}
	return key.Subject, nil
}

func (x *exporter) prove(ctx context.Context, entries map[uint64][]byte) (all []receipt.Proved, _ error) {
	for _, index := range slices.Sorted(maps.Keys(entries)) {
		proof, err := x.tree.ProveInclusion(ctx, index)
		if err != nil {
			return nil, fmt.Errorf("proving entry %d: %w", index, blame(err, BadHashes, x.source, nil))
		}
		all = append(all, receipt.Proved{Index: index, Entry: entries[index], Proof: proof})
	}
	return all, nil
}
