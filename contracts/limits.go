package contracts

import (
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// The limits are part of the rules: see [Version]. Those of names, topics,
// batches, checkpoints and the roster belong to the log's format.
const (
	// MaxStatement bounds a statement's compact JWS, in bytes.
	MaxStatement = 32 << 10
	// MaxTx bounds what [Tx.Bytes] returns.
	MaxTx = txHeaderSize + MaxStatement + entry.MaxPackedBytes
	// MaxID bounds a statement's id and a spool's id, in bytes.
	MaxID = 64
	// MaxText bounds a reason, a note or an attribute's value, in bytes.
	MaxText = 256
	// MaxLabel bounds the name of a role or attribute, in bytes.
	MaxLabel = 64

	// MaxLifetime is how far past the ledger's time a statement may expire.
	MaxLifetime = time.Hour
	// MaxClockSkew is how far past the ledger's time a signer's "now" may be.
	MaxClockSkew = 5 * time.Minute
	// MaxOverlap bounds how long a rotated key stays good beside its successor.
	MaxOverlap = 366 * 24 * time.Hour
	// DefaultVotingPeriod applies to a proposal that names no expiry.
	DefaultVotingPeriod = 7 * 24 * time.Hour
	// MaxVotingPeriod bounds how long a proposal stays open.
	MaxVotingPeriod = 90 * 24 * time.Hour

	// MaxMembers bounds the active and suspended members together.
	MaxMembers = 256
	// MaxAdmins bounds a member's admin keys that are neither revoked nor expired.
	MaxAdmins = 16
	// MaxRoles bounds the roles of one member or subject.
	MaxRoles = 32
	// MaxAttributes bounds the certified attributes of one member.
	MaxAttributes = 32
	// MaxScope bounds the topic patterns of one subject.
	MaxScope = 32
)
