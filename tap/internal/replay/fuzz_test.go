package replay

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"testing"
)

// FuzzLoad gives the snapshot a good checksum, which a fuzzer could not find.
func FuzzLoad(f *testing.F) {
	mark := Mark{Seq: 7, Millis: 1}
	g := NewGuard()
	g.apply(Mark{Seq: 3})
	g.apply(Mark{Seq: 9})
	var saved bytes.Buffer
	if err := gob.NewEncoder(&saved).Encode(snapshot{g.streams.Values(), g.floors}); err != nil {
		f.Fatal(err)
	}
	f.Add(saved.Bytes(), seal(make([]byte, markSize)))
	f.Fuzz(func(t *testing.T, saved, marks []byte) {
		sealed := seal(bytes.Clone(saved))
		file := append(binary.BigEndian.AppendUint32([]byte(magic), uint32(len(sealed))), sealed...)
		g := newGuard(4)
		if !g.load(append(file, marks...)) {
			return
		}
		g.apply(mark)
		if finding, _ := g.Check(mark); finding == New {
			t.Error("a message that was handled counts as new")
		}
	})
}
