package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
)

// Exit statuses. Scripts depend on them.
const (
	statusYes      = 0
	statusNo       = 1 // Not verified, not found, refused.
	statusUsage    = 2 // Bad usage or unreadable input.
	statusNoAnswer = 3
)

// errNo ends a command that has already printed its "no".
var errNo = withStatus(statusNo, nil)

type statusError struct {
	status int
	err    error
}

// withStatus chooses the exit status for err. If err is nil, nothing is printed.
func withStatus(status int, err error) error { return &statusError{status, err} }

func (e *statusError) Unwrap() error { return e.err }

func (e *statusError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

// statusOf gives an error's exit status. What the ledger had no part in is
// taken to be a fault of the command line or its files.
func statusOf(err error) int {
	if chosen, ok := errors.AsType[*statusError](err); ok {
		return chosen.status
	}
	switch {
	case err == nil:
		return statusYes
	case errors.Is(err, api.ErrUnavailable), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return statusNoAnswer
	case errors.Is(err, api.ErrNotFound), errors.Is(err, api.ErrDenied):
		return statusNo
	}
	if refusal, ok := errors.AsType[*contracts.Refusal](err); ok && refusal.Code != contracts.CodeMalformed {
		return statusNo
	}
	if _, ok := errors.AsType[*receipt.Error](err); ok {
		return statusNo
	}
	return statusUsage
}

// codeOf gives an error a name that a script can test.
func codeOf(err error) string {
	if refusal, ok := errors.AsType[*contracts.Refusal](err); ok {
		return refusal.Code.String()
	}
	switch status := statusOf(err); {
	case status == statusNoAnswer:
		return "no-answer"
	case status == statusUsage:
		return "bad-input"
	case errors.Is(err, api.ErrNotFound):
		return "not-found"
	case errors.Is(err, api.ErrDenied):
		return "denied"
	}
	return "failed"
}

// finish reports how a command ended and returns its exit status.
func (a *app) finish(err error) int {
	if lost := a.stdout.failure(); err == nil && lost != nil {
		err = fmt.Errorf("printing the result: %w", lost)
	}
	if err == nil || err.Error() == "" {
		return statusOf(err)
	}
	prefix := "foil: "
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(a.stderr, prefix+printable(line))
		prefix = "  "
	}
	if a.JSON && !a.stdout.used() {
		_ = a.printJSON(map[string]string{"code": codeOf(err), "error": printable(err.Error())})
	}
	return statusOf(err)
}
