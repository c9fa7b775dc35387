package probe

import (
	"errors"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strings"
)

// profileRate is fine enough to weigh Pebble's buffers to within a mebibyte.
const profileRate = 16 << 10

// measure collects the garbage, and writes a profile of what is left.
func measure(file string) error {
	runtime.GC() // The first collection only ages what is pooled.
	debug.FreeOSMemory()
	f, err := os.Create(file)
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(f), f.Close())
}

// pebbleBuffers estimates how much of the heap is Pebble's memtables and block caches.
// With cgo they are not on the heap, and it finds none.
func pebbleBuffers() uint64 {
	n, ok := runtime.MemProfile(nil, false)
	var records []runtime.MemProfileRecord
	for ; !ok; n, ok = runtime.MemProfile(records, false) {
		records = make([]runtime.MemProfileRecord, n+100)
	}
	var total float64
	for _, r := range records[:n] {
		if r.InUseObjects() > 0 && isBuffer(r.Stack()) {
			// An object is sampled with a chance that depends on its size.
			size := float64(r.InUseBytes() / r.InUseObjects())
			total += float64(r.InUseBytes()) / (1 - math.Exp(-size/profileRate))
		}
	}
	return uint64(total)
}

func isBuffer(stack []uintptr) bool {
	for frames, more := runtime.CallersFrames(stack), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.Contains(frame.Function, "/pebble/v2/internal/manual.") || strings.Contains(frame.Function, "/pebble/v2/internal/cache.") {
			return true
		}
	}
	return false
}
