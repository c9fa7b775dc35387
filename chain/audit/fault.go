package audit

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/api"
)

// A Code names a finding. Codes are stable, so scripts may test them.
type Code string

// What a [Monitor] finds of a node that raises no alarm.
const (
	// Level is a node that has the largest checkpoint known.
	Level Code = "level"
	// Lagging is a node that has less than another, and never showed more.
	Lagging Code = "lagging"
	// Unreachable is a node that has given no answer, not yet for long.
	Unreachable Code = "unreachable"
)

// The faults.
const (
	// Fork is two checkpoints that a quorum signed, and that cannot both be true.
	Fork Code = "fork"
	// Rollback is a log that has shrunk.
	Rollback Code = "rollback"
	// Stall is a node that has shown no fresh checkpoint for too long.
	Stall Code = "stall"
	// BadCheckpoint is one that the validators for its size did not sign.
	BadCheckpoint Code = "bad-checkpoint"
	// BadHashes is a source that cannot show the tree under its own checkpoint.
	BadHashes Code = "bad-hashes"
	// Altered is an entry that is not the one that was logged.
	Altered Code = "altered"
	// Missing is a log with fewer entries than its checkpoint.
	Missing Code = "missing"
	// Unreadable is entries that the source cannot give.
	Unreadable Code = "unreadable"
	// BrokenRule is an entry that the validators signed and the rules do not write.
	BrokenRule Code = "broken-rule"
	// BadState is a copy whose keys, balances or other state do not follow from its log.
	BadState Code = "bad-state"
)

// A Span is the entries from First to Last, both included.
type Span struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

func (s Span) String() string {
	if s.First == s.Last {
		return fmt.Sprintf("entry %d", s.First)
	}
	return fmt.Sprintf("entries %d to %d", s.First, s.Last)
}

// A Fault is something wrong with a log, as opposed to a failure to check it.
type Fault struct { //nolint:errname // A finding, which is also stored and sent.
	Code   Code   `json:"code"`
	Source string `json:"source"`
	// At holds the first bad entry. It is nil if the fault is in no entry.
	At     *Span  `json:"at,omitempty"`
	Detail string `json:"detail"`
	// Evidence is the file that proves a fork to anyone who has the trust file.
	Evidence string `json:"evidence,omitempty"`
}

func (f *Fault) Error() string {
	if f.At == nil {
		return fmt.Sprintf("%s: %s: %s", f.Code, f.Source, f.Detail)
	}
	return fmt.Sprintf("%s: %s, %s: %s", f.Code, f.Source, f.At, f.Detail)
}

func faultf(code Code, source Source, at *Span, format string, args ...any) *Fault {
	return &Fault{Code: code, Source: source.String(), At: at, Detail: fmt.Sprintf(format, args...)}
}

// blame turns a source's error into a fault, unless it only means "no answer" or
// "not for you".
func blame(err error, code Code, source Source, at *Span) error {
	if problem, ok := errors.AsType[*api.Problem](err); ok && !problem.Failed() && !errors.Is(problem, api.ErrNotFound) {
		return err
	} else if !ok && (errors.Is(err, api.ErrUnavailable) || errors.Is(err, context.Canceled)) {
		return err
	}
	// What follows a semicolon is advice to the node's operator.
	cause, _, _ := strings.Cut(err.Error(), "; ")
	return faultf(code, source, at, "%s", cause)
}

func asFault(err error) *Fault {
	fault, _ := errors.AsType[*Fault](err)
	return fault
}
