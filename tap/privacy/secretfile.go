package privacy

import (
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

const (
	secretFormat  = "foil-secret/1"
	maxSecretFile = 16 << 10
)

// Info is what may be told of a secret. A keyring does not record whom a
// person's secret is for.
type Info struct {
	ID entry.SecretID `json:"id"`
	// Topics is the pattern of the rule that the secret serves, or "" for a person's.
	Topics  string    `json:"topics,omitzero"`
	Created time.Time `json:"created"`
}

// secretFile is a secret as it is kept and exported.
type secretFile struct {
	Format string `json:"format"`
	Info
	Secret string `json:"secret"`
}

// A stored secret is one that was read from a file.
type stored struct {
	Info
	secret entry.Secret
	path   string
}

var errDamaged = errors.New("not a secret that foil wrote, or damaged")

func newStored(path, topics string) *stored {
	s := entry.NewSecret()
	return &stored{Info{ID: s.ID(), Topics: topics, Created: time.Now().UTC().Truncate(time.Second)}, s, path}
}

func (s *stored) marshal() ([]byte, error) {
	data, err := strictjson.Marshal(secretFile{Format: secretFormat, Info: s.Info, Secret: hex.EncodeToString(s.secret[:])})
	return append(data, '\n'), err
}

// readStored drops the parser's errors, which might quote the secret.
func readStored(path string) (*stored, error) {
	data, err := textfile.Read(path, maxSecretFile)
	if err != nil {
		return nil, err
	}
	var file secretFile
	if strictjson.Unmarshal(data, &file) == nil && file.Format == secretFormat {
		raw, err := hex.DecodeString(file.Secret)
		if err == nil && len(raw) == len(entry.Secret{}) && entry.Secret(raw).ID() == file.ID {
			return &stored{file.Info, entry.Secret(raw), path}, nil
		}
	}
	return nil, fmt.Errorf("%s is %w; restore it or export it again", path, errDamaged)
}
