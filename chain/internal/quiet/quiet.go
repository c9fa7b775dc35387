// Package quiet passes CometBFT's log to slog at debug level. CometBFT reports
// routine events, such as a peer leaving, as errors; the node logs what an
// operator should act on in its own words.
package quiet

import (
	"log/slog"

	"github.com/cometbft/cometbft/libs/log"
)

// Logger returns a CometBFT logger. If onError is not nil, it sees each error.
func Logger(to *slog.Logger, onError func(msg string, keyvals []any)) log.Logger {
	return logger{to: to, onError: onError}
}

type logger struct {
	to      *slog.Logger
	onError func(string, []any)
}

func (logger) Debug(string, ...any) {}
func (logger) Info(string, ...any)  {}

func (l logger) Warn(msg string, keyvals ...any) { l.to.Debug("cometbft: "+msg, keyvals...) }

func (l logger) Error(msg string, keyvals ...any) {
	if l.onError != nil {
		l.onError(msg, keyvals)
	}
	l.Warn(msg, keyvals...)
}

// With drops the context: CometBFT asks for it at every step, and formatting it
// would cost more than the few lines that are kept are worth.
func (l logger) With(...any) log.Logger { return l }
