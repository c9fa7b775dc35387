package receipt

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// Trust is what a verifier believes: a ledger's genesis, and the handovers that
// it has pinned since. It never changes, so it is safe for concurrent use, and
// what its methods return must not be modified.
type Trust struct {
	ledger       string
	genesisEntry []byte
	genesis      *entry.Genesis
	// terms[n] begins with handover n, and terms[0] with the genesis.
	terms []*term
}

// A term is the part of the log that one roster vouches for.
type term struct {
	roster  entry.Roster
	signers *checkpoint.Signers

	// The first term has none of these.
	handover Handover
	// seal is the previous term's last checkpoint. Larger sizes are this term's.
	seal Checkpoint
	// newValidators is false if only followers, addresses or other keys changed.
	newValidators bool
}

// NewTrust returns the trust in a ledger that begins with the encoded entry.
func NewTrust(genesisEntry []byte) (*Trust, error) {
	ledger, err := entry.LedgerName(genesisEntry)
	if err != nil {
		return nil, err
	}
	e, err := entry.Parse(genesisEntry)
	if err != nil {
		return nil, err
	}
	signers, err := checkpoint.NewSigners(ledger, e.Genesis.Roster)
	if err != nil {
		return nil, err
	}
	return &Trust{
		ledger: ledger, genesisEntry: bytes.Clone(genesisEntry), genesis: e.Genesis,
		terms: []*term{{roster: e.Genesis.Roster, signers: signers}},
	}, nil
}

// Ledger returns the ledger's name: its founders' name for it, a slash and the fingerprint.
func (t *Trust) Ledger() string { return t.ledger }

// Fingerprint returns the hash of the genesis entry in hexadecimal, for holders
// of a trust file to compare. Extending the trust does not change it.
func (t *Trust) Fingerprint() string {
	_, hash, _ := strings.Cut(t.ledger, "/")
	return hash
}

// Genesis returns what the ledger was founded with.
func (t *Trust) Genesis() *entry.Genesis { return t.genesis }

// GenesisEntry returns entry 0 as it is encoded in the log.
func (t *Trust) GenesisEntry() []byte { return bytes.Clone(t.genesisEntry) }

// Roster returns the newest roster that t knows.
func (t *Trust) Roster() entry.Roster { return slices.Clone(t.newest().roster) }

func (t *Trust) newest() *term { return t.terms[len(t.terms)-1] }

// Handovers returns the pinned handovers, oldest first.
func (t *Trust) Handovers() []Handover {
	var all []Handover
	for _, term := range t.terms[1:] {
		all = append(all, term.handover)
	}
	return all
}

// Extend returns a trust that also pins the given handovers, which count from
// the first. Those that t has pinned must agree with it: trust can be extended
// and never replaced. The error is an [*Error].
func (t *Trust) Extend(all []Handover) (*Trust, error) {
	extended, err := (&Verifier{trust: t}).extend(all)
	if err != nil {
		return nil, err
	}
	return extended, nil
}

// Open checks that a quorum of the validators for its size signed a checkpoint.
// It cannot tell whether validators who have since retired signed it truthfully;
// see [Trust.Pin]. The error is an [*Error].
func (t *Trust) Open(note []byte) (Checkpoint, error) {
	c, err := (&Verifier{trust: t}).checkpoint(t, string(note))
	if err != nil {
		return Checkpoint{}, err
	}
	return c, nil
}

// Pin reports whether the validators for a checkpoint of this size have retired,
// and if so the size at which they did. Retired keys can sign anything, so such
// a checkpoint counts only with a consistency proof from its size to that one.
// A handover that leaves the validators as they were retires nobody.
func (t *Trust) Pin(size uint64) (pinned uint64, ok bool) {
	seal, ok := t.pin(size)
	return seal.Size, ok
}

func (t *Trust) pin(size uint64) (Checkpoint, bool) {
	for _, later := range t.terms[t.termOf(size)+1:] {
		if later.newValidators {
			return later.seal, true
		}
	}
	return Checkpoint{}, false
}

// termOf returns the number of the term that a checkpoint's size belongs to.
func (t *Trust) termOf(size uint64) int {
	n := len(t.terms) - 1
	for n > 0 && size <= t.terms[n].seal.Size {
		n--
	}
	return n
}

// open checks a checkpoint against this term's validators, whatever its size.
func (t *term) open(note string) (Checkpoint, *Error) {
	tree, at, err := t.signers.Open([]byte(note))
	if err == nil {
		return Checkpoint{Size: tree.Size, Root: tree.Root, Time: at}, nil
	}
	if _, ok := errors.AsType[*checkpoint.QuorumError](err); ok {
		return Checkpoint{}, fail(TooFewValidators, "%v", err)
	}
	if errors.Is(err, checkpoint.ErrAnotherLedger) {
		return Checkpoint{}, fail(AnotherLedger, "%v", err)
	}
	return Checkpoint{}, fail(Damaged, "%v", err)
}

// next checks that this term's validators sealed h as the handover of that
// number, and returns the term that it begins.
func (t *term) next(ledger string, number int, h Handover) (*term, *Error) {
	seal, failure := t.open(h.Checkpoint)
	if failure != nil {
		return nil, failure
	}
	// Sealing exactly this size shows that the validators stopped here, and
	// makes the root that is pinned the root of all that they vouched for.
	if seal.Size-1 != h.Index || seal.Size <= t.seal.Size {
		return nil, fail(Damaged, "its checkpoint does not end with it, after the handover before")
	}
	if _, failure := h.provedIn(seal, "its entry"); failure != nil {
		return nil, failure
	}
	e, failure := parseEntry(h.Entry)
	if failure != nil {
		return nil, failure
	}
	if e.Kind != entry.KindHandover || e.Handover.Number != uint64(number) {
		return nil, fail(Damaged, "its entry is not the handover of that number")
	}
	roster := e.Handover.Roster
	signers, err := checkpoint.NewSigners(ledger, roster)
	if err != nil {
		return nil, fail(Damaged, "%v", err)
	}
	return &term{
		roster: roster, signers: signers, handover: h.clone(), seal: seal,
		newValidators: !slices.Equal(cosigners(t.roster), cosigners(roster)),
	}, nil
}

// cosigners returns the validators' checkpoint keys, sorted.
func cosigners(r entry.Roster) []string {
	var keys []string
	for _, n := range r.Validators() {
		keys = append(keys, string(n.CheckpointKey[:]))
	}
	slices.Sort(keys)
	return keys
}

// parseEntry is for entries that have been proved, so that "newer" is the
// validators' word and not an effect of damage.
func parseEntry(encoded []byte) (*entry.Entry, *Error) {
	e, err := entry.Parse(encoded)
	if errors.Is(err, entry.ErrNewer) {
		return nil, fail(NewerFormat, "%v; upgrade this program", err)
	}
	if err != nil {
		return nil, fail(Damaged, "%v", err)
	}
	return e, nil
}

// Policy returns the newest roster as a C2SP tlog-policy. That format cannot
// express a change of validators, so it holds only until the next handover.
func (t *Trust) Policy() []byte {
	newest := t.newest()
	policy := fmt.Appendf(nil, "# Ledger %s\n# For checkpoints from size %d until the next handover.\n", t.ledger, newest.seal.Size+1)
	for _, n := range newest.roster {
		key, _ := checkpoint.LogKey(t.ledger, n) // NewSigners has spelt it before
		policy = fmt.Appendf(policy, "log %s\n", key)
	}
	// The prefix keeps a node named "none" or "validators" from meaning more.
	var names []string
	for _, n := range newest.roster.Validators() {
		key, _ := checkpoint.WitnessKey(n) // likewise
		name := "node-" + n.Name
		policy, names = fmt.Appendf(policy, "witness %s %s\n", name, key), append(names, name)
	}
	return fmt.Appendf(policy, "group validators %d %s\nquorum validators\n", newest.roster.Quorum(), strings.Join(names, " "))
}
