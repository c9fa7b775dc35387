package capability

import (
	"errors"
	"net/http"
	"time"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A problem is an error as RFC 9457 spells it.
type problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func refuse(w http.ResponseWriter, status int, err error) {
	answer(w, status, "application/problem+json", problem{http.StatusText(status), status, err.Error()})
}

// challenge refuses a caller who has not proved who it is, or who asks too much.
func challenge(w http.ResponseWriter, err error) {
	// net/http drains a small body before it answers, and must not wait long for it.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(2 * time.Second))
	switch {
	case errors.Is(err, errTooMany):
		w.Header().Set("Retry-After", "60")
		refuse(w, http.StatusTooManyRequests, err)
	case errors.Is(err, errTooManyOpen):
		w.Header().Set("Retry-After", "1")
		refuse(w, http.StatusTooManyRequests, err)
	default:
		w.Header().Set("WWW-Authenticate", proofHeader)
		refuse(w, http.StatusUnauthorized, err)
	}
}

func answer(w http.ResponseWriter, status int, mediaType string, body any) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	if data, err := strictjson.Marshal(body); err == nil {
		_, _ = w.Write(data) // The caller has gone.
	}
}
