package guard

import (
	"bytes"
	"log"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/internal/crowd"
)

const (
	idleTimeout    = 5 * time.Minute
	maxHeaderBytes = 8 << 10
	// Anyone can fail a handshake, and so must not be able to fill the log.
	complaintsPerSecond, complaintBurst = 1, 20
)

// newServer serves a listener whose handshake lets in only brokers.
func newServer(handler http.Handler, logger *slog.Logger) *http.Server {
	// Strangers often share the broker's address, so they compete only with each
	// other. A connection that has got as far as a request is a broker's.
	strangers, brokers := crowd.New(crowd.MaxConnections), crowd.New(crowd.MaxConnections)
	return &http.Server{
		Handler:     handler,
		ReadTimeout: answerTime, WriteTimeout: 2 * answerTime, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: log.New(complaints{logger, rate.NewLimiter(complaintsPerSecond, complaintBurst)}, "", 0),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew {
				strangers.Add(conn)
				return
			}
			if strangers.Remove(conn) && state == http.StateActive {
				brokers.Add(conn)
			}
			brokers.Track(conn, state)
		},
	}
}

// complaints logs what net/http has to say, at a pace.
type complaints struct {
	logger *slog.Logger
	pace   *rate.Limiter
}

func (c complaints) Write(line []byte) (int, error) {
	if !bytes.Contains(line, []byte("TLS handshake error")) || c.pace.Allow() {
		c.logger.Warn(string(bytes.TrimSpace(line)))
	}
	return len(line), nil
}
