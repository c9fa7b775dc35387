package evidence

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

const forkFormat = "foil-fork/1"

// A Fork is two checkpoints that a quorum signed and that cannot both be true.
type Fork struct {
	// Shorter has no more entries than Longer.
	Shorter Head `json:"shorter"`
	Longer  Head `json:"longer"`
	// Root is what the longer log had at the shorter one's size, and Proof the
	// consistency proof from there to Longer. Equal sizes need an empty proof.
	Root  []byte   `json:"root"`
	Proof [][]byte `json:"proof"`
}

type forkFile struct {
	Format string `json:"format"`
	Fork
}

// Marshal returns the fork as a file.
func (f *Fork) Marshal() ([]byte, error) { return strictjson.MarshalIndent(forkFile{forkFormat, *f}) }

// ParseFork reads what Marshal wrote, also after an editor has saved it again. It
// proves nothing.
func ParseFork(data []byte) (*Fork, error) {
	var file forkFile
	if err := parse(data, forkFormat, &file); err != nil {
		return nil, err
	}
	return &file.Fork, nil
}

// parse reads the format first, so that a newer file is not called damaged.
func parse(data []byte, format string, into any) error {
	text, err := textfile.Clean(data)
	var marked struct {
		Format string `json:"format"`
	}
	if err == nil {
		err = strictjson.UnmarshalOpen(text, &marked)
	}
	switch {
	case err != nil:
		return fmt.Errorf("it is not a %s file: %w", format, err)
	case marked.Format != format:
		return fmt.Errorf("its format is %.40q, where this program reads %q", marked.Format, format)
	}
	return strictjson.Unmarshal(text, into)
}

// Forked is what a [Fork] proves.
type Forked struct {
	Ledger string `json:"ledger"`
	// The two histories differ within the first Shorter entries.
	Shorter uint64 `json:"shorter"`
	Longer  uint64 `json:"longer"`
	// SignedBoth may be empty if the validators changed between the two.
	SignedBoth []string `json:"signed_both"`
	// Retired is set if the trust file shows that the signers of either have since
	// handed over, so that their keys may have been misused afterwards.
	Retired bool `json:"retired"`
}

// Verify checks the fork. The error is a [*receipt.Error].
func (f *Fork) Verify(trust *receipt.Trust) (Forked, error) {
	shorter, err := f.Shorter.Open(trust)
	if err != nil {
		return Forked{}, err
	}
	longer, err := f.Longer.Open(trust)
	switch {
	case err != nil:
		return Forked{}, err
	case !begins(longer, shorter.Size, f.Root, f.Proof):
		return Forked{}, fail(NoFork, "the proof does not show what the longer log held at %d entries", shorter.Size)
	case bytes.Equal(f.Root, shorter.Root[:]):
		return Forked{}, fail(NoFork, "the longer log begins with the shorter one")
	}
	signers, err := f.Shorter.signers(trust)
	if err != nil {
		return Forked{}, err
	}
	others, err := f.Longer.signers(trust)
	return Forked{
		Ledger: trust.Ledger(), Shorter: shorter.Size, Longer: longer.Size,
		SignedBoth: slices.DeleteFunc(signers, func(name string) bool { return !slices.Contains(others, name) }),
		Retired:    f.Shorter.retired(trust, shorter) || f.Longer.retired(trust, longer),
	}, err
}

// retired reports whether the trust has replaced the validators on whose word c rests.
func (h Head) retired(trust *receipt.Trust, c receipt.Checkpoint) bool {
	if _, since := trust.Pin(c.Size); since {
		return true
	}
	if _, err := trust.Open([]byte(h.Checkpoint)); err == nil {
		return false
	}
	// Whoever holds a roster's keys can make up any number of successors. So what counts
	// is the last roster that the head's handovers have in common with the trust's.
	own, err := h.trust(trust)
	if err != nil {
		return true
	}
	pinned, termBegins := trust.Handovers(), uint64(1)
	for i, handover := range own.Handovers() {
		if i == len(pinned) || !bytes.Equal(handover.Entry, pinned[i].Entry) {
			break
		}
		termBegins = pinned[i].Index + 2
	}
	_, since := trust.Pin(termBegins)
	return since
}
