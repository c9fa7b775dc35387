package search

import (
	"iter"
	"slices"
)

// A Lot stands for entries that are alike in kind, outcome, observer and agreement,
// and in the members that have a part in them.
type Lot struct {
	// Facts are those of one such entry, which need not be among those counted.
	Facts *Facts
	// Count of them lie between the cuts numbered Part and Part+1.
	Part  int
	Count uint64
}

// Census accounts for every entry of the given kinds, or of all if there are none,
// from the first of the ascending cuts up to the last. It may also yield other kinds.
// It reads one entry of each class in a stretch, those that stand for themselves, and
// the slices that a cut divides. Lots that follow one another may share their Facts.
func (x *Index) Census(kinds []string, cuts []uint64) iter.Seq2[Lot, error] {
	return read(x, cuts[len(cuts)-1], func(r reading, put func(Lot) error) error {
		c := census{reading: r, kinds: Filter{Kinds: kinds}, cuts: cuts, put: put, counted: map[string]bool{}}
		return c.take()
	})
}

type census struct {
	reading
	kinds Filter
	cuts  []uint64
	put   func(Lot) error
	// counted holds the classes whose closed stretches have been counted.
	counted map[string]bool
}

func (c *census) take() error {
	from, to := c.cuts[0], c.cuts[len(c.cuts)-1]
	if from == to {
		return nil
	}
	// A stretch's records are those of its last entry.
	closed := Span{From: from, To: min(to+stretchSize-1, c.open.first)}
	for record, err := range c.records(samplesKey, closed) {
		if err == nil {
			err = c.takeSample(record.Index+1-stretchSize, sample(record.Tag), func(f *Facts, class string) error {
				return c.takeClosed(f, class, closed)
			})
		}
		if err != nil {
			return err
		}
	}
	if err := c.takeOpen(); err != nil {
		return err
	}
	return c.takeDivided()
}

// part returns the part that holds an entry, or -1.
func (c *census) part(index uint64) int {
	after, _ := slices.BinarySearch(c.cuts, index+1)
	if after == len(c.cuts) {
		return -1
	}
	return after - 1
}

// wholePart returns the part that holds all of an entry's slice, or -1.
func (c *census) wholePart(index uint64) int {
	first := index - index%sliceSize
	if part := c.part(first); part == c.part(first+sliceSize-1) {
		return part
	}
	return -1
}

func (c *census) takeSample(first uint64, s sample, takeClass func(*Facts, string) error) error {
	at := first + s.offset()
	if !c.kinds.Admits(s.kind()) || slices.Contains(singleKinds, s.kind()) && c.wholePart(at) < 0 {
		return nil
	}
	encoded, err := c.log.Entry(at)
	if err != nil {
		return err
	}
	f, err := c.Facts(Logged{Index: at, Bytes: encoded})
	if err != nil {
		return err
	}
	if class := className(&f); class != "" {
		return takeClass(&f, class)
	}
	return c.takeSlice(&f, at, 1)
}

// takeSlice leaves a slice that a cut divides to takeDivided.
func (c *census) takeSlice(f *Facts, index, count uint64) error {
	if part := c.wholePart(index); part >= 0 && count > 0 {
		return c.put(Lot{f, part, count})
	}
	return nil
}

func (c *census) takeClosed(f *Facts, class string, closed Span) error {
	if c.counted[class] {
		return nil
	}
	c.counted[class] = true
	for record, err := range c.records(classKey(class), closed) {
		if err == nil {
			slice, count := uint64(record.Tag>>countBits), uint64(record.Tag&(1<<countBits-1))
			err = c.takeSlice(f, record.Index+1-stretchSize+slice*sliceSize, count)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *census) takeOpen() error {
	s := c.open
	if s.first >= c.cuts[len(c.cuts)-1] {
		return nil
	}
	s.mu.RLock()
	samples := s.samples // It only grows.
	s.mu.RUnlock()
	for _, sample := range samples {
		err := c.takeSample(s.first, sample, func(f *Facts, class string) (err error) {
			s.mu.RLock()
			counts := *s.classes[class]
			s.mu.RUnlock()
			for slice := 0; slice < stretchSlices && err == nil; slice++ {
				err = c.takeSlice(f, s.first+uint64(slice)*sliceSize, uint64(counts[slice]))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *census) takeDivided() error {
	done, to := c.cuts[0], c.cuts[len(c.cuts)-1]
	for _, cut := range c.cuts {
		first := cut - cut%sliceSize
		if cut == first {
			continue
		}
		slice := Span{From: max(first, done), To: min(first+sliceSize, to)}
		done = slice.To
		err := c.scan(slice, func(l Logged) error {
			f, err := c.Facts(l)
			if err != nil {
				return err
			}
			return c.put(Lot{&f, c.part(l.Index), 1})
		})
		if err != nil {
			return err
		}
	}
	return nil
}
