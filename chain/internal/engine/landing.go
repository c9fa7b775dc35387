package engine

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cometbft/cometbft/crypto/merkle"
	cmtproto "github.com/cometbft/cometbft/proto/tendermint/types"
	sm "github.com/cometbft/cometbft/state"
	"github.com/cometbft/cometbft/types"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/fuse"
)

// A Landing is where a node that has replayed the log rejoins consensus: two
// consecutive signed headers, and the validators after them. The node takes the
// state between the two, since only the second header vouches for it.
type Landing struct {
	last, next *types.LightBlock
	following  *types.ValidatorSet
}

// Landing returns the newest landing that this node can offer.
func (e *Engine) Landing() (*Landing, error) {
	state, err := e.states.Load()
	if err != nil {
		return nil, err
	}
	tip := state.LastBlockHeight
	last, next := e.blocks.LoadBlockMeta(tip-1), e.blocks.LoadBlockMeta(tip)
	lastCommit, nextCommit := e.blocks.LoadBlockCommit(tip-1), e.blocks.LoadSeenCommit(tip)
	if last == nil || next == nil || lastCommit == nil || nextCommit == nil {
		return nil, errors.New("it does not hold two blocks yet")
	}
	lastValidators, err := e.states.LoadValidators(tip - 1)
	if err != nil {
		return nil, err
	}
	return &Landing{
		last:      &types.LightBlock{SignedHeader: &types.SignedHeader{Header: &last.Header, Commit: lastCommit}, ValidatorSet: lastValidators},
		next:      &types.LightBlock{SignedHeader: &types.SignedHeader{Header: &next.Header, Commit: nextCommit}, ValidatorSet: state.LastValidators},
		following: state.Validators,
	}, nil
}

// SoleLanding returns a landing for the only validator of a ledger, which has nobody
// to ask for one and needs nobody's word. It goes on from the log with this root, at
// a height far beyond any that it can have signed, so followers catch up from the log.
func SoleLanding(genesis Genesis, roster entry.Roster, signer *Signer, height int64, root [32]byte) (*Landing, error) {
	const leap = 1 << 20
	nothing := merkle.HashFromByteSlices(nil)
	id := types.BlockID{Hash: root[:], PartSetHeader: types.PartSetHeader{Total: 1, Hash: nothing}}
	vote := &types.Vote{
		Type: cmtproto.PrecommitType, Height: max(height, signer.last.Height) + leap, BlockID: id,
		Timestamp: time.Now().UTC(), ValidatorAddress: signer.key.PubKey().Address(),
	}
	var err error
	if vote.Signature, err = signer.key.Sign(types.VoteSignBytes(genesis.ChainID, vote.ToProto())); err != nil {
		return nil, err
	}
	block := func(header types.Header, commit *types.Commit) *types.LightBlock {
		return &types.LightBlock{SignedHeader: &types.SignedHeader{Header: &header, Commit: commit}, ValidatorSet: validatorSet(roster)}
	}
	return &Landing{
		last: block(types.Header{Height: vote.Height, Time: vote.Timestamp.Add(-time.Millisecond)},
			&types.Commit{Height: vote.Height, BlockID: id, Signatures: []types.CommitSig{vote.CommitSig()}}),
		next:      block(types.Header{Height: vote.Height + 1, LastBlockID: id, AppHash: root[:], LastResultsHash: nothing}, nil),
		following: validatorSet(roster),
	}, nil
}

// Height returns the last height whose entries the node must have.
func (l *Landing) Height() int64 { return l.last.Height }

// Root returns the log's root hash at that height.
func (l *Landing) Root() [32]byte { return [32]byte(l.next.AppHash) }

// Marshal encodes the landing for [ParseLanding].
func (l *Landing) Marshal() (parts [3][]byte, err error) {
	for i, block := range []*types.LightBlock{l.last, l.next, {ValidatorSet: l.following}} {
		message, err := block.ToProto()
		if err != nil {
			return parts, err
		}
		if parts[i], err = message.Marshal(); err != nil {
			return parts, err
		}
	}
	return parts, nil
}

// ParseLanding decodes a peer's landing, and accepts it only if more than two
// thirds of signers signed it and its validators are to be those of roster.
func ParseLanding(parts [3][]byte, chainID string, signers, roster entry.Roster) (*Landing, error) {
	var blocks [3]*types.LightBlock
	for i, part := range parts {
		var message cmtproto.LightBlock
		err := message.Unmarshal(part)
		if err == nil {
			blocks[i], err = types.LightBlockFromProto(&message)
		}
		if err != nil {
			return nil, err
		}
	}
	l := &Landing{last: blocks[0], next: blocks[1], following: blocks[2].ValidatorSet}
	if err := l.checkLinks(chainID); err != nil {
		return nil, err
	}
	if !bytes.Equal(l.following.Hash(), validatorSet(roster).Hash()) {
		return nil, errors.New("its validators are not those of the roster")
	}
	if !bytes.Equal(l.next.ValidatorsHash, validatorSet(signers).Hash()) {
		return nil, errors.New("it is signed by others than the validators of the roster")
	}
	if len(l.next.AppHash) != sha256.Size {
		return nil, errors.New("it states no root")
	}
	return l, nil
}

func (l *Landing) checkLinks(chainID string) error {
	for _, b := range []*types.LightBlock{l.last, l.next} {
		if err := b.ValidateBasic(chainID); err != nil {
			return err
		}
		if err := b.ValidatorSet.VerifyCommit(chainID, b.Commit.BlockID, b.Height, b.Commit); err != nil {
			return err
		}
	}
	if l.next.Height != l.last.Height+1 || !l.next.LastBlockID.Equals(l.last.Commit.BlockID) {
		return errors.New("its headers do not follow each other")
	}
	if l.following == nil || !bytes.Equal(l.following.Hash(), l.next.NextValidatorsHash) {
		return errors.New("its next validators are not those that its header names")
	}
	return nil
}

// Install replaces a stopped engine's directory with the state at the landing.
// A crash may leave it half written, so the caller records that the node has
// caught up only afterwards.
func (l *Landing) Install(disk vfs.FS, dir string, genesis Genesis, logger *slog.Logger) (err error) {
	if err := disk.RemoveAll(dir); err != nil {
		return err
	}
	d, err := openDB(disk, filepath.Join(dir, dbName), logger)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, d.Close(), fuse.SyncDir(disk, dir), fuse.SyncDir(disk, filepath.Dir(dir)))
	}()

	state, err := sm.MakeGenesisState(genesis.document())
	if err != nil {
		return err
	}
	state.LastBlockHeight, state.LastBlockID, state.LastBlockTime = l.last.Height, l.next.LastBlockID, l.last.Time
	state.LastValidators, state.Validators, state.NextValidators = l.last.ValidatorSet, l.next.ValidatorSet, l.following
	state.LastHeightValidatorsChanged, state.LastHeightConsensusParamsChanged = l.next.Height+1, l.next.Height
	state.AppHash, state.LastResultsHash = l.next.AppHash, l.next.LastResultsHash

	blocks, states := openStores(d)
	if err := blocks.SaveSeenCommit(l.last.Height, l.last.Commit); err != nil {
		return fmt.Errorf("saving the landing's commit: %w", err)
	}
	return states.Bootstrap(state) // which syncs both
}
