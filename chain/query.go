package chain

import (
	"iter"
	"slices"
	"sort"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/match"
	"github.com/counterfoil/counterfoil/chain/internal/search"
)

type (
	// Logged is an encoded entry and its index. Bytes must not be changed.
	Logged = match.Logged
	// Facts are what an entry can be selected by.
	Facts = match.Facts
	// A Filter selects entries by their Facts.
	Filter = match.Filter
	// A Span is the entries from index From up to To, in order or with the newest first.
	Span = search.Span
	// A Reader is a member and the agreements that it may see.
	Reader = search.Reader
	// A Lot stands for Count entries that are alike in kind, outcome, observer and
	// agreement, and in the members that have a part in them.
	Lot = search.Lot
	// A Query selects entries for [Node.Find] by one of Digest and Statements.
	// Signature and Topic narrow it, and From is the first index to consider.
	Query = search.Query
)

// Kinds returns the names that [Facts] give to kinds of entry.
func Kinds() []string { return slices.Clone(search.Kinds) }

// Facts reads an entry of the node's log.
func (n *Node) Facts(l Logged) (Facts, error) {
	f, err := n.index.Facts(l)
	return f, readError(err)
}

// IndexAt returns the index of the first entry logged at or after t, or the newest
// checkpoint's size if there is none.
func (n *Node) IndexAt(t time.Time) (uint64, error) {
	return n.IndexWithin(t, 0, n.checkpoints.Best().Size)
}

// IndexWithin is like IndexAt for the entries from one index up to another, which it
// returns if there is none.
func (n *Node) IndexWithin(t time.Time, from, to uint64) (uint64, error) {
	var failure error
	offset := sort.Search(int(to-from), func(i int) bool {
		encoded, err := n.log.Entry(from + uint64(i))
		if err != nil {
			failure = err
		}
		_, at := entry.Peek(encoded)
		return !at.Before(t)
	})
	return from + uint64(offset), readError(failure)
}

// Find yields the entries under the newest checkpoint that the query selects, in
// order. An error is the last thing that it yields, as for the searches below.
func (n *Node) Find(q Query) iter.Seq2[Logged, error] {
	return searching(n, 0, func(size uint64) iter.Seq2[Logged, error] { return n.index.Find(q, size) })
}

// Candidates yields the entries of a span that the filter may select, for the caller
// to match. With a reader it may pass over claims that concern only others.
func (n *Node) Candidates(f *Filter, r *Reader, span Span) iter.Seq2[Logged, error] {
	return searching(n, span.To, func(uint64) iter.Seq2[Logged, error] { return n.index.Candidates(f, r, span) })
}

// Census accounts for the entries between each of two or more ascending cuts and the
// next, without reading most of them. Given kinds, it may leave the others out.
func (n *Node) Census(kinds []string, cuts []uint64) iter.Seq2[Lot, error] {
	return searching(n, cuts[len(cuts)-1], func(uint64) iter.Seq2[Lot, error] { return n.index.Census(kinds, cuts) })
}

// searching begins a search if a checkpoint covers as many entries as it needs.
func searching[T any](n *Node, need uint64, begin func(size uint64) iter.Seq2[T, error]) iter.Seq2[T, error] {
	c, err := n.covering(need)
	if n.ctx.Err() != nil {
		err = ErrStopped
	}
	if err != nil {
		return func(yield func(T, error) bool) { yield(*new(T), err) }
	}
	return begin(c.Size)
}
