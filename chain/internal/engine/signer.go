package engine

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cometbft/cometbft/crypto"
	cmted25519 "github.com/cometbft/cometbft/crypto/ed25519"
	cmtproto "github.com/cometbft/cometbft/proto/tendermint/types"
	"github.com/cometbft/cometbft/types"

	"github.com/counterfoil/counterfoil/chain/internal/fuse"
)

// A Signer signs proposals and votes, and never two that conflict. It records
// each before releasing it. If the record has been lost, by a wipe or a restore,
// it signs nothing until it is told which heights it may already have signed.
//
// It keeps the rule of CometBFT's FilePV, which does not sync its record's name,
// check it when reading it, or survive a failed write.
type Signer struct {
	key  cmted25519.PrivKey
	disk vfs.FS
	path string
	last record
	// wal is how much of the write-ahead log the next signature rests on.
	wal extent

	silence atomic.Int64
	failure atomic.Pointer[error]
}

// Unsure is the silence of a signer that has lost its record.
const Unsure = math.MaxInt64

const recordWords = "the record of what this node has signed"

// OpenSigner returns the signer whose record is at path.
func OpenSigner(disk vfs.FS, key ed25519.PrivateKey, path string) (_ *Signer, err error) {
	s := &Signer{key: cmted25519.PrivKey(key), disk: disk, path: path}
	if s.last, err = readRecord(disk, path, s.key.PubKey()); errors.Is(err, fs.ErrNotExist) {
		s.silence.Store(Unsure)
		return s, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w; delete %s, and the node will wait until it is safe to sign", recordWords, err, path)
	}
	// A process that was killed may have left a record whose name is only in memory.
	if err := fuse.SyncDir(disk, disk.PathDir(path)); err != nil {
		return nil, fuse.Failure(recordWords, err)
	}
	return s, nil
}

// Err returns the failed write after which the signer signs nothing more.
func (s *Signer) Err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Silence returns the height up to which the signer signs nothing.
func (s *Signer) Silence() int64 { return s.silence.Load() }

// ResumeAfter lets the signer sign heights above the given one.
func (s *Signer) ResumeAfter(height int64) { s.silence.Store(height) }

// lostLocks is told that consensus knows nothing after a height. If the signer
// has voted beyond it, then it may have been locked on a block, and its record
// does not say which. It is then as unsure as if it had none, also after a restart.
func (s *Signer) lostLocks(after int64) error {
	if s.last.Height <= after {
		return nil
	}
	s.silence.Store(Unsure)
	s.last = record{}
	if err := s.disk.Remove(s.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fuse.SyncDir(s.disk, s.disk.PathDir(s.path))
}

// LastSigned reports whether the newest signature is for the block with this
// hash. Only consensus's goroutine may call it.
func (s *Signer) LastSigned(block []byte) bool {
	return len(block) > 0 && bytes.Contains(s.last.SignBytes, block)
}

// SignVote signs a vote. One that it has signed before gets its old time back.
func (s *Signer) SignVote(chainID string, v *cmtproto.Vote) (err error) {
	v.Signature, err = s.sign(record{Height: v.Height, Round: v.Round, Step: steps[v.Type]}, &v.Timestamp,
		func() []byte { return types.VoteSignBytes(chainID, v) })
	return err
}

// SignProposal is like SignVote.
func (s *Signer) SignProposal(chainID string, p *cmtproto.Proposal) (err error) {
	p.Signature, err = s.sign(record{Height: p.Height, Round: p.Round, Step: stepPropose}, &p.Timestamp,
		func() []byte { return types.ProposalSignBytes(chainID, p) })
	return err
}

func (r record) place() []int64 { return []int64{r.Height, int64(r.Round), int64(r.Step)} }

func (s *Signer) sign(next record, stamp *time.Time, signBytes func() []byte) (_ []byte, err error) {
	switch order := slices.Compare(next.place(), s.last.place()); {
	case s.Err() != nil:
		return nil, s.Err()
	case next.Height <= s.Silence():
		return nil, errors.New("this height may have been signed before the record was lost")
	case order < 0:
		return nil, errors.New("a later step has been signed")
	case order == 0:
		// Consensus asks again when it replays its write-ahead log.
		was, err := s.last.signed()
		if *stamp = was.Timestamp; err != nil || !bytes.Equal(signBytes(), s.last.SignBytes) {
			return nil, errors.New("something else has been signed for this step")
		}
		return s.last.Signature, nil
	}
	next.SignBytes, next.WAL = signBytes(), s.wal
	if next.Signature, err = s.key.Sign(next.SignBytes); err != nil {
		return nil, err
	}
	// After a failed write nobody knows which record the disk holds.
	if err := next.save(s.disk, s.path); err != nil {
		s.failure.Store(new(fuse.Failure(recordWords, err)))
		return nil, s.Err()
	}
	s.last = next
	return next.Signature, nil
}

// A voter is the signer as CometBFT sees it, which is silent once the engine has failed.
type voter struct {
	signer *Signer
	engine *Engine
}

func (v voter) GetPubKey() (crypto.PubKey, error) { return v.signer.key.PubKey(), nil }

func (v voter) SignVote(chainID string, vote *cmtproto.Vote) error {
	if err := v.prepare(); err != nil {
		return err
	}
	return v.signer.SignVote(chainID, vote)
}

func (v voter) SignProposal(chainID string, proposal *cmtproto.Proposal) error {
	if err := v.prepare(); err != nil {
		return err
	}
	return v.signer.SignProposal(chainID, proposal)
}

// prepare measures the write-ahead log, which CometBFT has just synced.
func (v voter) prepare() (err error) {
	if v.signer.wal, err = extentOf(v.engine.settings.WalFile()); err != nil {
		v.engine.fail(fuse.Failure(walWords, err))
	}
	return v.engine.Err()
}
