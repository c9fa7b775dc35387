package checkpoint

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	cosig "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// ErrAnotherLedger means that a checkpoint names some other ledger.
var ErrAnotherLedger = errors.New("the checkpoint is of another ledger")

// A QuorumError means that too few validators signed a checkpoint.
type QuorumError struct{ Have, Need, Of int }

func (e *QuorumError) Error() string {
	return fmt.Sprintf("%d of the %d validators signed the checkpoint, and it takes %d", e.Have, e.Of, e.Need)
}

// Signers are the keys that may sign a ledger's checkpoints under one roster.
// They are safe for concurrent use.
type Signers struct {
	ledger     string
	validators map[string]note.Verifier
	logKeys    []note.Verifier
	quorum     int
}

// NewSigners returns the signers that a roster lists.
func NewSigners(ledger string, roster entry.Roster) (*Signers, error) {
	if err := roster.Check(); err != nil {
		return nil, err
	}
	s := &Signers{ledger: ledger, validators: map[string]note.Verifier{}, quorum: roster.Quorum()}
	for _, n := range roster {
		if err := s.add(n); err != nil {
			return nil, fmt.Errorf("node %s: %w", n.Name, err)
		}
	}
	return s, nil
}

func (s *Signers) add(n entry.Node) error {
	key, err := LogKey(s.ledger, n)
	if err != nil {
		return err
	}
	logKey, err := note.NewVerifier(key)
	if err != nil {
		return err
	}
	s.logKeys = append(s.logKeys, logKey)
	if !n.Validator {
		return nil
	}
	if key, err = WitnessKey(n); err != nil {
		return err
	}
	s.validators[n.Name], err = cosig.NewVerifierForCosignatureV1(key)
	return err
}

// LogKey returns the node's log key as a C2SP verifier key.
func LogKey(ledger string, n entry.Node) (string, error) {
	return note.NewEd25519VerifierKey(ledger, n.LogKey.Ed25519())
}

// WitnessKey returns the node's checkpoint key as a C2SP verifier key.
func WitnessKey(n entry.Node) (string, error) {
	plain, err := note.NewEd25519VerifierKey(n.Name, n.CheckpointKey.Ed25519())
	if err != nil {
		return "", err
	}
	return cosig.VKeyToCosignatureV1(plain)
}

// A Cosignature is a validator's signature that has been checked.
type Cosignature struct {
	note.Signature
	Time time.Time
}

// Open returns what a checkpoint states if more than two thirds of the validators
// signed it, and the time since which they all have. Signatures by unknown keys
// count for nothing; a false one by a listed key spoils the checkpoint.
func (s *Signers) Open(signed []byte) (Tree, time.Time, error) {
	tree, signatures, err := Split(signed)
	if err != nil {
		return Tree{}, time.Time{}, err
	}
	if tree.Ledger != s.ledger {
		return Tree{}, time.Time{}, fmt.Errorf("%w: %.150q", ErrAnotherLedger, tree.Ledger)
	}
	byValidator := map[string]Cosignature{}
	for _, signature := range signatures {
		c, counts, err := s.Check(tree, signature)
		if err != nil {
			return Tree{}, time.Time{}, err
		}
		if counts {
			byValidator[c.Name] = c
		}
	}
	at, ok := s.Quorum(byValidator)
	if !ok {
		return Tree{}, time.Time{}, &QuorumError{Have: len(byValidator), Need: s.quorum, Of: len(s.validators)}
	}
	return tree, at, nil
}

// lastSecond ends the year 9999. A later time cannot be written in JSON, so one
// validator could break every answer and verdict that shows a cosignature's time.
const lastSecond = 253402300799

// Check verifies one signature line, and reports whether it is a validator's.
func (s *Signers) Check(tree Tree, signature note.Signature) (c Cosignature, counts bool, err error) {
	candidates := s.logKeys
	validator, isValidator := s.validators[signature.Name]
	if isValidator {
		candidates = []note.Verifier{validator}
	}
	raw, decodeErr := base64.StdEncoding.Strict().DecodeString(signature.Base64)
	for _, v := range candidates {
		if v.Name() != signature.Name || v.KeyHash() != signature.Hash {
			continue
		}
		if decodeErr != nil || len(raw) < 4 || !v.Verify([]byte(tree.Text()), raw[4:]) {
			// Key ids are short enough for two log keys to share one, so look on.
			err = fmt.Errorf("the checkpoint's signature by %s is false", signature.Name)
			continue
		}
		if !isValidator {
			return Cosignature{}, false, nil
		}
		at, err := cosig.CoSigV1Timestamp(signature)
		if err == nil && (at.Unix() < 0 || at.Unix() > lastSecond) {
			err = fmt.Errorf("the checkpoint's signature by %s has no possible time", signature.Name)
		}
		return Cosignature{Signature: signature, Time: at.UTC()}, err == nil, err
	}
	return Cosignature{}, false, err
}

// Quorum reports whether the cosignatures, keyed by validator, are enough. The
// time is the latest that a whole quorum has reached, so no minority can advance it.
func (s *Signers) Quorum(byValidator map[string]Cosignature) (time.Time, bool) {
	if len(byValidator) < s.quorum {
		return time.Time{}, false
	}
	times := make([]time.Time, 0, len(byValidator))
	for _, c := range byValidator {
		times = append(times, c.Time)
	}
	slices.SortFunc(times, time.Time.Compare)
	return times[len(times)-s.quorum], true
}
