package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"

	"github.com/counterfoil/counterfoil/chain/internal/store"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/contracts"
)

const replayDir = "replay"

// A workState is the rules' state as the audit has worked it out. It is on disk,
// since it grows with the log.
type workState struct {
	*store.Store
	// resumed is how many entries it had been through when it was opened.
	resumed uint64
	// temporary is a directory to remove at the end.
	temporary string
}

const markFormat = "rules %d size %d root %x"

// mark is committed with the state, and says which log and rules it follows from.
func mark(size uint64, root tree.Hash) []byte {
	return fmt.Appendf(nil, markFormat, contracts.Version, size, root[:])
}

// openState resumes only if the state's root is proved to begin this very log.
func (a *auditor) openState(ctx context.Context) (*workState, error) {
	if a.Dir == "" || a.truth == nil {
		return temporaryState()
	}
	dir := filepath.Join(a.Dir, replayDir)
	kept, err := store.Open(dir, nil)
	switch {
	case errors.Is(err, store.ErrMissing):
		return freshState(dir)
	case errors.Is(err, store.ErrDamaged):
		a.notef("the state in %s was damaged, so the audit began afresh", a.Dir)
		return freshState(dir)
	case err != nil:
		return nil, err
	}
	var size uint64
	meta := kept.Head().Meta
	_, _ = fmt.Sscanf(string(meta), markFormat, new(int), &size, new([]byte)) // all of it is compared below
	if size > min(a.end, a.truth.Size()) {
		// A shorter log is no reason to throw that work away.
		if err := kept.Close(); err != nil {
			return nil, err
		}
		return temporaryState()
	}
	root, unproved := a.truth.RootAt(ctx, size)
	if unproved == nil && bytes.Equal(meta, mark(size, root)) {
		return &workState{Store: kept, resumed: size}, nil
	}
	if err := kept.Close(); err != nil {
		return nil, err
	}
	if unproved != nil {
		return temporaryState()
	}
	if len(meta) > 0 {
		a.notef("the state in %s did not follow from this log and these rules, so the audit began afresh", a.Dir)
	}
	return freshState(dir)
}

func freshState(dir string) (*workState, error) {
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	fresh, err := store.Create(dir, nil)
	return &workState{Store: fresh}, err
}

func temporaryState() (*workState, error) {
	dir, err := os.MkdirTemp("", "foil-audit-")
	if err != nil {
		return nil, err
	}
	fresh, err := store.Create(dir, nil)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return &workState{Store: fresh, temporary: dir}, nil
}

func (s *workState) close() error { return errors.Join(s.Close(), os.RemoveAll(s.temporary)) }

// checkState compares what a node would answer from with what its log calls for. No
// checkpoint covers the state, so an edit there shows in no other way.
func (a *auditor) checkState(replayed contracts.State) error {
	var key string
	var same bool
	err := a.Copy.State(func(kept contracts.State) { key, same = firstDifference(kept, replayed) })
	switch {
	case err != nil:
		return blame(err, BadState, a.source, nil)
	case !same:
		return faultf(BadState, a.source, nil, "the log is sound, but the node's record %.200q does not follow from it", key)
	}
	return nil
}

func firstDifference(a, b contracts.State) (key string, same bool) {
	next, stop := iter.Pull2(b.Scan(""))
	defer stop()
	for key, value := range a.Scan("") {
		switch other, otherValue, ok := next(); {
		case ok && other < key:
			return other, false
		case !ok || other != key || !bytes.Equal(value, otherValue):
			return key, false
		}
	}
	key, _, more := next()
	return key, !more
}
