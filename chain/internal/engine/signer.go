package engine

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/cometbft/cometbft/crypto"
	cmted25519 "github.com/cometbft/cometbft/crypto/ed25519"
	cmtjson "github.com/cometbft/cometbft/libs/json"
	"github.com/cometbft/cometbft/privval"
	cmtproto "github.com/cometbft/cometbft/proto/tendermint/types"

	"github.com/counterfoil/counterfoil/internal/disk"
)

// A Signer signs proposals and votes, and never two that conflict. It records
// each before releasing it. If the record has been lost, by a wipe or a restore,
// it signs nothing until it is told which heights it may already have signed.
type Signer struct {
	file    *privval.FilePV
	path    string
	silence atomic.Int64
}

// Unsure is the silence of a signer that has lost its record.
const Unsure = math.MaxInt64

// NewRecord writes the record of a key that has never signed.
func NewRecord(path string) error {
	record, err := cmtjson.Marshal(privval.FilePVLastSignState{})
	if err != nil {
		return err
	}
	return disk.WriteNew(path, record, 0o600)
}

// OpenSigner returns the signer whose record is at path.
func OpenSigner(key ed25519.PrivateKey, path string) (*Signer, error) {
	s := &Signer{file: privval.NewFilePV(cmted25519.PrivKey(key), "", path), path: path}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		s.silence.Store(Unsure)
		return s, nil
	}
	var record privval.FilePVLastSignState
	if err == nil {
		err = cmtjson.Unmarshal(data, &record)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the record of what this node has signed: %w; delete %s, and the node will wait until it is safe to sign", err, path)
	}
	last := &s.file.LastSignState
	last.Height, last.Round, last.Step = record.Height, record.Round, record.Step
	last.Signature, last.SignBytes = record.Signature, record.SignBytes
	return s, nil
}

// Silence returns the height up to which the signer signs nothing.
func (s *Signer) Silence() int64 { return s.silence.Load() }

// ResumeAfter lets the signer sign heights above the given one.
func (s *Signer) ResumeAfter(height int64) { s.silence.Store(height) }

// lostLocks is told that consensus knows nothing after a height. If the signer
// has voted beyond it, then it may have been locked on a block, and its record
// does not say which. It is then as unsure as if it had none, also after a restart.
func (s *Signer) lostLocks(after int64) error {
	if s.file.LastSignState.Height <= after {
		return nil
	}
	s.silence.Store(Unsure)
	if err := os.Remove(s.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.SyncDir(filepath.Dir(s.path))
}

// LastSigned reports whether the newest signature is for the block with this
// hash. Only consensus's goroutine may call it.
func (s *Signer) LastSigned(block []byte) bool {
	return len(block) > 0 && bytes.Contains(s.file.LastSignState.SignBytes, block)
}

// GetPubKey implements CometBFT's PrivValidator.
func (s *Signer) GetPubKey() (crypto.PubKey, error) { return s.file.GetPubKey() }

// SignVote implements CometBFT's PrivValidator.
func (s *Signer) SignVote(chainID string, vote *cmtproto.Vote) error {
	return s.sign(vote.Height, func() error { return s.file.SignVote(chainID, vote) })
}

// SignProposal implements CometBFT's PrivValidator.
func (s *Signer) SignProposal(chainID string, proposal *cmtproto.Proposal) error {
	return s.sign(proposal.Height, func() error { return s.file.SignProposal(chainID, proposal) })
}

func (s *Signer) sign(height int64, sign func() error) error {
	if height <= s.Silence() {
		return errors.New("this height may have been signed before the record was lost")
	}
	if err := sign(); err != nil {
		return err
	}
	// CometBFT renames the record into place, but leaves the rename unsynced.
	return disk.SyncDir(filepath.Dir(s.path))
}
