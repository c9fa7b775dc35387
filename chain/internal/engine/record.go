package engine

import (
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cometbft/cometbft/crypto"
	cmtbytes "github.com/cometbft/cometbft/libs/bytes"
	cmtjson "github.com/cometbft/cometbft/libs/json"
	"github.com/cometbft/cometbft/libs/protoio"
	cmtproto "github.com/cometbft/cometbft/proto/tendermint/types"

	"github.com/counterfoil/counterfoil/chain/internal/fuse"
	"github.com/counterfoil/counterfoil/internal/disk"
)

// The steps of a round, numbered as CometBFT's own signer does.
const (
	stepPropose int8 = 1 + iota
	stepPrevote
	stepPrecommit
)

var steps = map[cmtproto.SignedMsgType]int8{
	cmtproto.ProposalType: stepPropose, cmtproto.PrevoteType: stepPrevote, cmtproto.PrecommitType: stepPrecommit,
}

// A record is the last thing that a validator signed.
type record struct {
	Height    int64             `json:"height"`
	Round     int32             `json:"round"`
	Step      int8              `json:"step"`
	Signature []byte            `json:"signature,omitempty"`
	SignBytes cmtbytes.HexBytes `json:"signbytes,omitempty"`
	// WAL is how much of the write-ahead log was durable then, and led to it.
	WAL extent `json:"wal"`
}

// NewRecord writes the record of a key that has never signed.
func NewRecord(path string) error {
	data, err := cmtjson.Marshal(record{})
	if err != nil {
		return err
	}
	return disk.WriteNew(path, data, 0o600)
}

// signed decodes what was signed. A proposal begins like a vote.
func (r record) signed() (vote cmtproto.CanonicalVote, err error) {
	if r.Step != stepPropose {
		err = protoio.UnmarshalDelimited(r.SignBytes, &vote)
		return vote, err
	}
	var p cmtproto.CanonicalProposal
	err = protoio.UnmarshalDelimited(r.SignBytes, &p)
	return cmtproto.CanonicalVote{Type: p.Type, Height: p.Height, Round: p.Round, Timestamp: p.Timestamp}, err
}

// parseRecord lets the signature serve as the checksum. One changed digit would
// otherwise let the validator sign a height again.
func parseRecord(data []byte, key crypto.PubKey) (r record, err error) {
	if err := cmtjson.Unmarshal(data, &r); err != nil {
		return r, err
	}
	if r.Height == 0 && r.Round == 0 && r.Step == 0 && len(r.Signature)+len(r.SignBytes) == 0 {
		return r, nil
	}
	v, err := r.signed()
	if err != nil || !key.VerifySignature(r.SignBytes, r.Signature) || v.Height != r.Height || v.Round != int64(r.Round) || steps[v.Type] != r.Step {
		return r, errors.New("it is damaged, or of another key")
	}
	return r, nil
}

func readRecord(on vfs.FS, path string, key crypto.PubKey) (record, error) {
	f, err := on.Open(path)
	if err != nil {
		return record{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, 1<<16))
	if err != nil {
		return record{}, err
	}
	return parseRecord(data, key)
}

// save replaces the file at path. A crash leaves the old record or this one.
func (r record) save(on vfs.FS, path string) error {
	data, err := cmtjson.Marshal(r)
	if err != nil {
		return err
	}
	f, err := on.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := on.Rename(path+".new", path); err != nil {
		return err
	}
	return fuse.SyncDir(on, on.PathDir(path))
}
