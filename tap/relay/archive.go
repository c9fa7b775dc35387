package relay

import (
	"crypto/sha256"
	"iter"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
)

const archiveDir = "archive"

// Delivered is the archive's record of a delivery that the broker confirmed.
type Delivered struct {
	Time      time.Time `json:"time"`
	Agreement uint64    `json:"agreement"`
	Number    uint64    `json:"number"`
	// Topic is the source's, for which the delivery is signed and logged.
	Topic       string           `json:"topic"`
	DataType    string           `json:"data_type,omitzero"`
	DerivedFrom contracts.Digest `json:"derived_from"`
	// Body is the signed message, byte for byte.
	Body string `json:"body"`
}

// ReadArchive yields what the relay with a directory has delivered and still keeps,
// oldest first. The relay may be running.
func ReadArchive(dir string) iter.Seq2[Delivered, error] {
	return func(yield func(Delivered, error) bool) {
		// A crash can have an agreement's last batch written twice.
		met := map[[2]uint64][32]byte{}
		for d, err := range readShelf[Delivered](dir, archiveDir) {
			slot, digest := [2]uint64{d.Agreement, d.Number % batchMessages}, sha256.Sum256([]byte(d.Body))
			if err == nil && met[slot] == digest {
				continue
			}
			met[slot] = digest
			if !yield(d, err) {
				return
			}
		}
	}
}
