package engine

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"strings"
	"testing"
	"time"

	cmtproto "github.com/cometbft/cometbft/proto/tendermint/types"

	"github.com/counterfoil/counterfoil/internal/faultfs"
)

const recordPath = "/signed.json"

var testKey = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openSigner(t *testing.T, disk *faultfs.FS) *Signer {
	t.Helper()
	s, err := OpenSigner(disk, testKey, recordPath)
	must(t, err)
	return s
}

func newDisk(t *testing.T) *faultfs.FS {
	disk := faultfs.New()
	must(t, record{}.save(disk, recordPath))
	return disk
}

// turns is how many signatures two heights of two rounds take.
const turns = 12

// signTurn signs the nth proposal or vote, for a block.
func signTurn(s *Signer, n int, block byte) ([]byte, error) {
	hash := bytes.Repeat([]byte{block}, 32)
	id := cmtproto.BlockID{Hash: hash, PartSetHeader: cmtproto.PartSetHeader{Total: 1, Hash: hash}}
	height, round := int64(15+n/6), int32(n/3%2)
	if n%3 == 0 {
		p := &cmtproto.Proposal{Type: cmtproto.ProposalType, Height: height, Round: round, PolRound: -1, BlockID: id, Timestamp: time.Now()}
		err := s.SignProposal("chain", p)
		return p.Signature, err
	}
	v := &cmtproto.Vote{Type: cmtproto.SignedMsgType(n % 3), Height: height, Round: round, BlockID: id, Timestamp: time.Now()}
	err := s.SignVote("chain", v)
	return v.Signature, err
}

// signAll returns how many turns were released before an error.
func signAll(s *Signer) (int, error) {
	for n := range turns {
		if signature, err := signTurn(s, n, 'a'); err != nil && signature == nil {
			return n, err
		}
	}
	return turns, nil
}

// contradicts reports whether the signer signs another block in one of the first turns.
func contradicts(s *Signer, released int) bool {
	for n := range released {
		if signature, _ := signTurn(s, n, 'b'); signature != nil {
			return true
		}
	}
	return false
}

func TestNoFaultLetsTheSignerContradictItself(t *testing.T) {
	for _, fault := range faultfs.Faults {
		for step := 1; ; step++ {
			disk := newDisk(t)
			s := openSigner(t, disk)
			disk.Fail(step, fault)
			released, err := signAll(s)
			if disk.Hit() == "" {
				must(t, err)
				break
			}
			if _, again := signTurn(s, turns, 'a'); !errors.Is(s.Err(), faultfs.ErrInjected) || again == nil || !strings.Contains(err.Error(), "start the node again") {
				t.Fatalf("%s: it went on, or named no remedy: %v", disk.Hit(), err)
			}
			for _, percent := range []int{0, 50, 100} {
				s := openSigner(t, disk.Crash(percent, uint64(step)))
				if contradicts(s, released) {
					t.Fatalf("%s, keeping %d%%: it signed twice", disk.Hit(), percent)
				}
				_, err := signTurn(s, released, 'a')
				must(t, err)
			}
			// A record that a kill left unsynced is acted on, so it must outlast a power cut.
			disk.Fail(0, faultfs.Lost)
			_, err = signTurn(openSigner(t, disk), released, 'a')
			if must(t, err); contradicts(openSigner(t, disk.Crash(0, 0)), released+1) {
				t.Fatalf("step %d, then a kill and a power cut: it signed twice", step)
			}
		}
	}
}

// The check above must be able to fail.
func TestAMissingSyncIsNoticed(t *testing.T) {
	for _, skipped := range []string{"/", recordPath + ".new"} {
		disk := newDisk(t)
		disk.Hook = func(op, name string) bool { return op != "sync" || name != skipped }
		released, err := signAll(openSigner(t, disk))
		must(t, err)
		if s, err := OpenSigner(disk.Crash(0, 0), testKey, recordPath); err == nil && !contradicts(s, released) {
			t.Errorf("nothing was lost without the sync of %s", skipped)
		}
	}
}

func TestTheSameTurnGetsTheSameSignature(t *testing.T) {
	disk := newDisk(t)
	for n := range turns {
		first, err := signTurn(openSigner(t, disk), n, 'a')
		must(t, err)
		if second, err := signTurn(openSigner(t, disk), n, 'a'); err != nil || !bytes.Equal(first, second) {
			t.Errorf("turn %d: %v", n, err)
		}
	}
}

func TestNoFlippedBitLetsTheSignerContradictItself(t *testing.T) {
	disk := newDisk(t)
	_, err := signAll(openSigner(t, disk))
	must(t, err)
	info, err := disk.Stat(recordPath)
	must(t, err)
	for bit := range 8 * info.Size() {
		harmed := disk.Crash(0, 0)
		must(t, harmed.Edit(recordPath, func(b []byte) []byte { b[bit/8] ^= 1 << (bit % 8); return b }))
		s, err := OpenSigner(harmed, testKey, recordPath)
		if err == nil && contradicts(s, turns) || err != nil && !strings.Contains(err.Error(), "delete "+recordPath) {
			t.Fatalf("bit %d: it signed twice, or named no remedy: %v", bit, err)
		}
	}
}

func FuzzRecord(f *testing.F) {
	disk := faultfs.New()
	s := &Signer{key: []byte(testKey), disk: disk, path: recordPath}
	_, _ = signTurn(s, 4, 'a')
	_ = disk.Edit(recordPath, func(b []byte) []byte { f.Add(b); return b })
	f.Add([]byte(`{"height":"0","round":0,"step":0}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := parseRecord(data, s.key.PubKey())
		if err == nil && r.Height != 0 && (r.Height != 15 || r.Round != 1 || r.Step != stepPrevote) {
			t.Errorf("accepted %+v, which was never signed", r)
		}
	})
}
