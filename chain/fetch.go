package chain

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/chain/internal/mesh"
)

// A request is what a node that is catching up asks of a peer. The answer is the
// request's id, a byte that is 1 for a failure, and the body.
type request struct {
	ID   uint64 `json:"id"`
	Want string `json:"want"`
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
}

const (
	wantOffer   = "offer"   // an offer, in JSON
	wantEntries = "entries" // some of those from From up to To, each after a two-byte length
	wantProof   = "proof"   // the consistency proof from From to To, in JSON
	wantTurns   = "turns"   // the engine.Schedule after the height From, in JSON
)

const (
	answerHeader = 9
	chunkBytes   = 4 << 20
	answerWithin = 30 * time.Second
)

// A peerError is a failure that another peer might not repeat.
type peerError struct{ error }

// A fetcher matches answers to this node's one open request, and answers each
// peer's requests one at a time.
type fetcher struct {
	mu        sync.Mutex
	peer      string
	id        uint64
	answer    chan []byte
	answering map[string]bool
}

func (n *Node) fetch(ctx context.Context, peer string, req request) ([]byte, error) {
	f := &n.fetcher
	answer := make(chan []byte, 1)
	f.mu.Lock()
	f.id++
	f.peer, f.answer, req.ID = peer, answer, f.id
	f.mu.Unlock()
	message, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	n.mesh.Send(mesh.Only(peer), mesh.Requests, message)
	for start := time.Now(); time.Since(start) < answerWithin; {
		select {
		case body := <-answer:
			if body[0] != 0 {
				return nil, peerError{fmt.Errorf("it answers %.200q", body[1:])}
			}
			return body[1:], nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(heartbeat):
			if _, connected := n.peers()[peer]; !connected {
				return nil, peerError{errors.New("it has gone")}
			}
		}
	}
	return nil, peerError{errors.New("it does not answer")}
}

func (n *Node) fetchJSON(ctx context.Context, peer string, req request, into any) error {
	body, err := n.fetch(ctx, peer, req)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return peerError{err}
	}
	return nil
}

func (f *fetcher) deliver(peer string, message []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.answer != nil && peer == f.peer && len(message) >= answerHeader && binary.BigEndian.Uint64(message) == f.id {
		f.answer <- message[answerHeader-1:]
		f.answer = nil
	}
}

// reconnected fails an open request to the peer, which went with the old connection.
func (f *fetcher) reconnected(peer string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.answer != nil && peer == f.peer {
		f.answer <- []byte("\x01the connection was lost")
		f.answer = nil
	}
}

// asked answers beside the connection's goroutine, which also carries votes.
func (n *Node) asked(peer string, message []byte) error {
	var req request
	if err := json.Unmarshal(message, &req); err != nil {
		return err
	}
	if !n.fetcher.setAnswering(peer, true) {
		return nil
	}
	go func() {
		header := append(binary.BigEndian.AppendUint64(nil, req.ID), 0)
		answer, err := n.appendAnswer(header, req)
		if err != nil {
			answer = append(append(header[:answerHeader-1], 1), err.Error()...)
		}
		n.fetcher.setAnswering(peer, false)
		n.mesh.Send(mesh.Only(peer), mesh.Answers, answer)
	}()
	return nil
}

func (f *fetcher) setAnswering(peer string, busy bool) (changed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.answering == nil {
		f.answering = map[string]bool{}
	}
	changed, f.answering[peer] = f.answering[peer] != busy, busy
	return changed
}

func (n *Node) appendAnswer(answer []byte, req request) (_ []byte, err error) {
	var document any
	switch req.Want {
	case wantEntries:
		for encoded, err := range n.log.Entries(req.From, req.To) {
			if err != nil || len(answer) > chunkBytes {
				return answer, err
			}
			answer = append(binary.BigEndian.AppendUint16(answer, uint16(len(encoded))), encoded...)
		}
		return answer, nil
	case wantProof:
		document, err = n.log.ProveConsistency(req.From, req.To)
	case wantOffer:
		document, err = n.offer()
	case wantTurns:
		document, err = n.schedule(int64(req.From))
	default:
		err = errors.New("the request is unknown")
	}
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(document)
	return append(answer, body...), err
}
