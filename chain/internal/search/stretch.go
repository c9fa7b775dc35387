package search

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/index"
	"github.com/counterfoil/counterfoil/chain/internal/match"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A record for each entry and term would cost several times what the entry does. So
// the log is cut into stretches, and those into slices, and a term has one record for
// each stretch that it occurs in. The record's tag has a bit for each slice.
const (
	sliceSize     = 2048
	stretchSlices = 24
	stretchSize   = sliceSize * stretchSlices
)

// A mask is a set of one stretch's slices.
type mask uint32

const allSlices mask = 1<<stretchSlices - 1

// The kinds of entry that are counted by class, and those of which each stands for itself.
var (
	classKinds  = []string{entry.KindMessage.String(), entry.KindNotice.String(), entry.KindDecision.String(), match.Batch}
	singleKinds = []string{
		entry.KindStatement.String(), entry.KindAgreement.String(), entry.KindKey.String(),
		entry.KindGenesis.String(), entry.KindHandover.String(), entry.KindSeal.String(),
	}
	// Kinds lists every [Facts.Kind]. The index stores places in it.
	Kinds = slices.Concat(classKinds, singleKinds)
)

// className is the same for entries that no reader, and no coarse filter, can tell
// apart. It is empty for an entry that stands for itself.
func className(f *Facts) string {
	if !slices.Contains(classKinds, f.Kind) {
		return ""
	}
	// Only the last part can hold a space. A topic may begin with an empty level.
	return strings.Join([]string{
		f.Kind, f.Outcome, f.Observer, topic.Owner(f.Signer), topic.Owner(f.Subject), strconv.FormatUint(f.Agreement, 10),
		strconv.FormatBool(f.Topic != ""), topic.Owner(f.Topic),
	}, " ")
}

func classKey(name string) uint64 { return fixedKey(byClass, name) }

// A sample is the first entry of a class in a stretch, or one that stands for itself:
// its place in Kinds, above its offset in the stretch. It is the tag of a record
// under samplesKey.
type sample uint32

const offsetBits = 16

var samplesKey = fixedKey(allSamples, "")

func (s sample) kind() string   { return Kinds[s>>offsetBits] }
func (s sample) offset() uint64 { return uint64(s & (1<<offsetBits - 1)) }

// sliceCounts say how many entries of a class each slice of a stretch has. Each that
// is not zero is a record under the class's key, whose tag is the slice above the count.
type sliceCounts [stretchSlices]uint16

const countBits = 16

// A stretch collects the terms and counts of its entries. Once it is full they become
// records of its last entry.
type stretch struct {
	first uint64

	mu      sync.RWMutex
	next    uint64         // the first entry that it has not taken
	terms   map[term]int32 // places in masks
	masks   []mask
	samples []sample
	classes map[string]*sliceCounts

	// Most messages differ from an earlier one only in what has no term, so what
	// they add is worked out once. The writer alone uses these.
	likes     map[string]*like
	likeBytes int
	scratch   []byte
	found     []term
}

// A like is what messages add that have the same observer, standing, topic, key and agreement.
type like struct {
	terms  []int32
	marked mask
	counts *sliceCounts
}

// maxLikeBytes bounds the memory of likes when no two messages are alike.
const maxLikeBytes = 4 << 20

// newStretch returns the stretch that holds the given index, as yet empty.
func newStretch(index uint64) *stretch {
	first := index - index%stretchSize
	return &stretch{first: first, next: first, terms: map[term]int32{}, classes: map[string]*sliceCounts{}, likes: map[string]*like{}}
}

func (s *stretch) end() uint64 { return s.first + stretchSize }

// slicesWith returns those in which a term has occurred so far.
func (s *stretch) slicesWith(t term) mask {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if at, known := s.terms[t]; known {
		return s.masks[at]
	}
	return 0
}

// fill takes entries from the log up to an index, or until the stretch is full.
func (s *stretch) fill(x *Index, upTo uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for encoded, err := range x.log.Entries(s.next, min(upTo, s.end())) {
		if err != nil {
			return err
		}
		l, err := s.likeOf(x, encoded)
		if err != nil {
			return err
		}
		slice := (s.next - s.first) / sliceSize
		if bit := mask(1) << slice; l.marked&bit == 0 {
			l.marked |= bit
			for _, t := range l.terms {
				s.masks[t] |= bit
			}
		}
		if l.counts != nil {
			l.counts[slice]++
		}
		s.next++
	}
	return nil
}

func (s *stretch) likeOf(x *Index, encoded []byte) (*like, error) {
	observer, standing, claim := entry.Observed(encoded)
	if claim == nil || claim.Kind() != entry.KindMessage {
		return s.newLike(x, encoded)
	}
	agreement, _, _ := claim.Delivery()
	id, _ := claim.Key()
	name := binary.BigEndian.AppendUint64(append(s.scratch[:0], byte(standing), byte(len(observer))), agreement)
	s.scratch = append(append(append(name, id[:]...), observer...), claim.Topic()...)
	if l := s.likes[string(s.scratch)]; l != nil {
		return l, nil
	}
	l, err := s.newLike(x, encoded)
	if err != nil {
		return nil, err
	}
	if s.likeBytes < maxLikeBytes {
		s.likes[string(s.scratch)] = l
		s.likeBytes += len(s.scratch) + 4*len(l.terms)
	}
	return l, nil
}

func (s *stretch) newLike(x *Index, encoded []byte) (*like, error) {
	f, err := x.Facts(Logged{Index: s.next, Bytes: encoded})
	if err != nil {
		return nil, err
	}
	class := className(&f)
	s.found = appendTerms(s.found[:0], &f)
	l := &like{terms: make([]int32, len(s.found)), counts: s.classes[class]}
	for i, t := range s.found {
		at, known := s.terms[t]
		if !known {
			at = int32(len(s.masks))
			s.terms[t], s.masks = at, append(s.masks, 0)
		}
		l.terms[i] = at
	}
	if l.counts == nil {
		s.samples = append(s.samples, sample(slices.Index(Kinds, f.Kind))<<offsetBits|sample(s.next-s.first))
		if class != "" {
			l.counts = new(sliceCounts)
			s.classes[class] = l.counts
		}
	}
	return l, nil
}

// appendRecords appends what the index keeps of a full stretch.
func (s *stretch) appendRecords(records Records) Records {
	put := func(key uint64, tag uint32) {
		records = append(records, index.Record{Key: key, Tag: tag, Index: s.end() - 1})
	}
	for t, at := range s.terms {
		put(uint64(t), uint32(s.masks[at]))
	}
	for _, sample := range s.samples {
		put(samplesKey, uint32(sample))
	}
	for name, counts := range s.classes {
		key := classKey(name)
		for slice, n := range counts {
			if n > 0 {
				put(key, uint32(slice)<<countBits|uint32(n))
			}
		}
	}
	return records
}
