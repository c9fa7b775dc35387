package engine

import (
	"slices"
	"time"

	abci "github.com/cometbft/cometbft/abci/types"
	"github.com/cometbft/cometbft/crypto/ed25519"
	"github.com/cometbft/cometbft/types"

	"github.com/counterfoil/counterfoil/chain/entry"
)

const (
	// MaxBlockBytes has room for the largest batch and the block's own parts.
	MaxBlockBytes = 6 << 20

	// power is every validator's. With a power of 1, CometBFT's weighted median
	// of three votes is the earliest, and one validator could choose the time.
	power = 10
)

// Genesis is what every node derives from entry 0 to start the same chain.
type Genesis struct {
	ChainID string
	Roster  entry.Roster
}

func (g Genesis) document() *types.GenesisDoc {
	params := types.DefaultConsensusParams()
	params.Block.MaxBytes = MaxBlockBytes
	// Blocks hold no evidence, and headers are pruned only once it has expired.
	params.Evidence = types.EvidenceParams{MaxAgeNumBlocks: 1, MaxAgeDuration: 1, MaxBytes: 0}
	doc := &types.GenesisDoc{
		// The first block takes this time, and so is always too stale to log
		// anything. The founders' clock then cannot hold the chain back.
		GenesisTime:     time.Unix(0, 0).UTC(),
		ChainID:         g.ChainID,
		InitialHeight:   1,
		ConsensusParams: params,
	}
	for _, v := range validatorSet(g.Roster).Validators {
		doc.Validators = append(doc.Validators, types.GenesisValidator{Address: v.Address, PubKey: v.PubKey, Power: power})
	}
	return doc
}

func publicKey(key entry.NodeKey) ed25519.PubKey { return key[:] }

func validatorSet(roster entry.Roster) *types.ValidatorSet {
	var validators []*types.Validator
	for _, n := range roster.Validators() {
		validators = append(validators, types.NewValidator(publicKey(n.ConsensusKey), power))
	}
	return types.NewValidatorSet(validators)
}

// Updates returns what turns one roster's validators into another's.
func Updates(from, to entry.Roster) []abci.ValidatorUpdate {
	var updates []abci.ValidatorUpdate
	onlyIn := func(a, b entry.Roster, power int64) {
		for _, n := range a.Validators() {
			if !slices.ContainsFunc(b, func(m entry.Node) bool { return m.Validator && m.ConsensusKey == n.ConsensusKey }) {
				updates = append(updates, abci.Ed25519ValidatorUpdate(n.ConsensusKey[:], power))
			}
		}
	}
	onlyIn(from, to, 0)
	onlyIn(to, from, power)
	return updates
}
