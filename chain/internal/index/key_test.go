package index

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestKeysLastAndAreTheIndexesOwn(t *testing.T) {
	value, dir := []byte("a digest"), t.TempDir()
	keyIn := func(dir string, change func(*Index) error) uint64 {
		x, err := Open(vfs.Default, dir)
		must(t, err)
		must(t, change(x))
		must(t, x.Close())
		return x.Key(value)
	}
	add := func(x *Index) error {
		return x.Add([]Record{{Key: x.Key(value), Index: x.Covered()}}, x.Covered()+1)
	}
	first := keyIn(dir, add)
	for _, change := range []func(*Index) error{add, (*Index).Reset, add} {
		if again := keyIn(dir, change); again != first {
			t.Errorf("the key changed from %x to %x", first, again)
		}
	}
	if keyIn(t.TempDir(), add) == first {
		t.Error("two indexes have one secret")
	}
}
