package login

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"golang.org/x/crypto/argon2"
)

// A Hash is what is kept of a password: SCHEME:base64(salt || sum).
type Hash string

// A scheme's name fixes its cost, so no file can ask for gigabytes.
type scheme struct {
	saltSize int
	sum      func(salt []byte, password string) []byte
}

const (
	slowScheme = "argon2id"
	// fastScheme is RabbitMQ's own, so that its users can be brought along.
	fastScheme = "rabbitmq-sha256"
)

var schemes = map[string]scheme{
	slowScheme: {16, func(salt []byte, password string) []byte {
		const passes, kibibytes = 2, 19 << 10
		return argon2.IDKey([]byte(password), salt, passes, kibibytes, 1, sha256.Size)
	}},
	fastScheme: {4, func(salt []byte, password string) []byte {
		sum := sha256.Sum256(slices.Concat(salt, []byte(password)))
		return sum[:]
	}},
}

// HashPassword hashes a password that somebody chose, slowly.
func HashPassword(password string) Hash { return newHash(slowScheme, password) }

// NewPassword returns a password of 128 random bits, which needs no slow hash.
func NewPassword() (string, Hash) {
	password := rand.Text()
	return password, newHash(fastScheme, password)
}

// RabbitMQHash takes over a password_hash that RabbitMQ made with SHA-256.
func RabbitMQHash(encoded string) (Hash, error) {
	h := Hash(fastScheme + ":" + encoded)
	_, _, err := h.split()
	return h, err
}

func newHash(name, password string) Hash {
	salt := make([]byte, schemes[name].saltSize)
	rand.Read(salt)
	return Hash(name + ":" + base64.StdEncoding.EncodeToString(slices.Concat(salt, schemes[name].sum(salt, password))))
}

func (h Hash) split() (scheme, []byte, error) {
	name, encoded, _ := strings.Cut(string(h), ":")
	s, known := schemes[name]
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if !known || err != nil || len(raw) != s.saltSize+sha256.Size {
		return s, nil, errors.New("the hash is not one of " + slowScheme + " or " + fastScheme)
	}
	return s, raw, nil
}

func (h Hash) slow() bool { return strings.HasPrefix(string(h), slowScheme) }

func (h Hash) matches(password string) bool {
	s, raw, err := h.split()
	return err == nil && subtle.ConstantTimeCompare(s.sum(raw[:s.saltSize], password), raw[s.saltSize:]) == 1
}
