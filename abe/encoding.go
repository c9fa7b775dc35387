package abe

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"

	"golang.org/x/crypto/cryptobyte"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

var (
	// ErrNotAllowed means that the key is not one of those that the data was sealed for.
	ErrNotAllowed = errors.New("the key cannot open this")
	// ErrDamaged means that data in one of this package's formats does not check out.
	ErrDamaged = errors.New("damaged")
)

// MaxEncoded bounds parameters, keys and wrapped keys in bytes, and with them the
// time that reading one can take.
const MaxEncoded = 192 << 10

// An ID names public parameters or a data key by their hash.
type ID [16]byte

func idOf(encoded []byte) ID {
	sum := sha256.Sum256(encoded)
	return ID(sum[:len(ID{})])
}

// String returns the id in hexadecimal.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText returns the id in hexadecimal.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// Everything begins with the magic, the version and its kind. No text begins so,
// as UTF-8 never has the first byte.
const (
	magic      = "\xf5S"
	version    = 1
	prefixSize = len(magic) + 2
)

type kind byte

const (
	kindPublic  kind = 'p'
	kindMaster  kind = 's'
	kindKey     kind = 'k'
	kindWrapped kind = 'w'
	kindMessage kind = 'm'
	kindField   kind = 'v'
	kindFile    kind = 'f'
)

var kinds = map[kind]struct{ noun, pemType string }{
	kindPublic:  {"a set of public parameters", "COUNTERFOIL ABE PARAMETERS"},
	kindMaster:  {"a master key", "COUNTERFOIL ABE MASTER PRIVATE KEY"},
	kindKey:     {"an attribute key", "COUNTERFOIL ABE PRIVATE KEY"},
	kindWrapped: {noun: "a wrapped key"},
	kindMessage: {noun: "a sealed message"},
	kindField:   {noun: "a sealed field"},
	kindFile:    {noun: "a sealed file"},
}

func (k kind) String() string { return kinds[k].noun }

func (k kind) appendPrefix(dst []byte) []byte {
	return append(append(dst, magic...), version, byte(k))
}

// check says what data is, if it is not of this kind.
func (k kind) check(data []byte) error {
	if len(data) < prefixSize || string(data[:len(magic)]) != magic {
		return fmt.Errorf("this is not %s", k)
	}
	switch v, found := data[len(magic)], kind(data[len(magic)+1]); {
	case v != version:
		return fmt.Errorf("this is in version %d of the sealing format, and this program reads version %d", v, version)
	case found == k:
		return nil
	case found.String() != "":
		return fmt.Errorf("this is %s, not %s", found, k)
	}
	return fmt.Errorf("this is not %s", k)
}

func (k kind) damaged() error { return fmt.Errorf("this is %s, but it is %w", k, ErrDamaged) }

// encode returns a record: the prefix, the fields with their lengths, and a
// checksum, without which a damaged master key would issue keys that open nothing.
func (k kind) encode(fields ...[]byte) []byte {
	b := cryptobyte.NewBuilder(k.appendPrefix(nil))
	for _, field := range fields {
		b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(field) })
	}
	record := b.BytesOrPanic() // The limits keep every field far below 2^24 bytes.
	sum := idOf(record)
	return append(record, sum[:]...)
}

// decode returns the n fields of a record.
func (k kind) decode(record []byte, n int) ([][]byte, error) {
	if err := k.check(record); err != nil {
		return nil, err
	}
	end := len(record) - len(ID{})
	if len(record) > MaxEncoded || end < prefixSize || idOf(record[:end]) != ID(record[end:]) {
		return nil, k.damaged()
	}
	rest, fields := cryptobyte.String(bytes.Clone(record[prefixSize:end])), make([][]byte, n)
	for i := range fields {
		if !rest.ReadUint24LengthPrefixed((*cryptobyte.String)(&fields[i])) {
			return nil, k.damaged()
		}
	}
	if !rest.Empty() {
		return nil, k.damaged()
	}
	return fields, nil
}

func (k kind) armour(record []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kinds[k].pemType, Bytes: record})
}

// decodeFile is decode for a record that may be in PEM, as any editor saved it.
func (k kind) decodeFile(data []byte, n int) ([][]byte, error) {
	if bytes.HasPrefix(data, []byte(magic)) {
		return k.decode(data, n)
	}
	text, err := textfile.Clean(data)
	if err != nil {
		return nil, fmt.Errorf("this is not %s", k)
	}
	var tidy []byte
	for line := range bytes.Lines(text) {
		tidy = append(append(tidy, bytes.TrimSpace(line)...), '\n')
	}
	if block, _ := pem.Decode(tidy); block != nil {
		return k.decode(block.Bytes, n)
	}
	if bytes.Contains(text, []byte(kinds[k].pemType)) {
		return nil, k.damaged()
	}
	return nil, fmt.Errorf("this is not %s", k)
}
