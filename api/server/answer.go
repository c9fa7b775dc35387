package server

import "net/http"

// A chargedWriter counts a large write against its caller's allowance until the
// caller has read it. A small request can ask for megabytes, so a member who never
// read its answers could otherwise fill the node's memory with them.
type chargedWriter struct {
	http.ResponseWriter
	allowance allowance
	// status is held back until the first write, which may yet turn it into a refusal.
	status  int
	began   bool
	refusal *problemError
}

func (w *chargedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *chargedWriter) WriteHeader(status int) { w.status = status }

func (w *chargedWriter) begin() {
	if !w.began && w.status != 0 {
		w.ResponseWriter.WriteHeader(w.status)
	}
	w.began = true
}

func (w *chargedWriter) Write(p []byte) (int, error) {
	if w.refusal != nil {
		return 0, w.refusal
	}
	if len(p) > requestWeight {
		release, refusal := w.allowance.hold(len(p))
		if refusal != nil {
			return w.refuse(refusal, len(p))
		}
		defer release()
	}
	w.begin()
	return w.ResponseWriter.Write(p)
}

func (w *chargedWriter) refuse(p *problemError, size int) (int, error) {
	if w.began {
		// Only a broken response can tell the reader of a stream, who then resumes.
		panic(http.ErrAbortHandler)
	}
	w.Header().Del("Content-Encoding")
	w.Header().Del("Content-Length")
	w.refusal, w.began, w.status = p, true, p.Status
	refuse(w.ResponseWriter, p)
	return size, nil // huma takes a failed write for a bug
}

// FlushError is what [http.ResponseController] flushes with.
func (w *chargedWriter) FlushError() error {
	if w.refusal != nil {
		return w.refusal
	}
	w.begin()
	return http.NewResponseController(w.ResponseWriter).Flush()
}
