package index

import (
	"encoding/binary"

	"github.com/dchest/siphash"
)

// A secret keys an index's hash. It is drawn when the index is made, and reaches the
// disk with the first manifest, so no record outlives it.
type secret [16]byte

// Key hashes a value that outsiders choose, with SipHash-2-4. Without the secret they
// cannot make values collide, and so bury another's record under their own. Keys
// last as long as the index's directory, and mean nothing to another index.
func (x *Index) Key(value []byte) uint64 {
	return siphash.Hash(binary.LittleEndian.Uint64(x.secret[:8]), binary.LittleEndian.Uint64(x.secret[8:]), value)
}
