// Package probe lets the fault runner reach inside a foil process. Nothing imports
// it: package networks/faults links it into a build of its own through an overlay,
// so the released program has none of this.
//
// The runner passes a socket as descriptor 3, and sends a line at a time:
//
//	hold        keep unsynced writes in memory from now on, so that kill -9 loses them
//	skew -4s    set the node's wall clock off by so much
//	measure F   collect garbage, and write a heap profile to the file F
//
// Each is answered with "done GOROUTINES HEAP-BYTES BUFFER-BYTES". The process also
// sends "signed SIZE ROOT" before it releases its cosignature on a new tree.
package probe

import (
	"bufio"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

var (
	runner   *os.File
	skew     atomic.Int64
	key      atomic.Pointer[ed25519.PrivateKey]
	reported atomic.Pointer[checkpoint.Tree]
)

func init() {
	if os.Getenv("FOIL_PROBE") == "" {
		return
	}
	runtime.MemProfileRate = profileRate
	disk := &writeBack{FS: vfs.Default}
	runner, vfs.Default = os.NewFile(3, "runner"), disk
	go obey(disk)
}

func obey(disk *writeBack) {
	for lines := bufio.NewScanner(runner); lines.Scan(); {
		switch verb, argument, _ := strings.Cut(lines.Text(), " "); verb {
		case "hold":
			disk.holding.Store(true)
		case "skew":
			by, err := time.ParseDuration(argument)
			if err != nil {
				panic(err)
			}
			skew.Store(int64(by))
		case "measure":
			if err := measure(argument); err != nil {
				panic(err)
			}
		default:
			panic("probe: unknown order " + verb)
		}
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		fmt.Fprintln(runner, "done", runtime.NumGoroutine(), memory.HeapAlloc, pebbleBuffers())
	}
}

// Skew returns how far ahead the node's wall clock is.
func Skew() time.Duration { return time.Duration(skew.Load()) }

// Now is [time.Now] by that clock.
func Now() time.Time { return time.Now().Round(0).Add(Skew()) }

// Since is [time.Since] by that clock.
func Since(t time.Time) time.Duration { return Now().Sub(t) }

// CheckpointKey notes the key for [Cosign], and returns it.
func CheckpointKey(k ed25519.PrivateKey) ed25519.PrivateKey {
	key.Store(&k)
	return k
}

// Cosign signs as the validator would, and tells the runner.
func Cosign(signer *checkpoint.Signer, tree checkpoint.Tree) (note.Signature, error) {
	if last := reported.Swap(&tree); runner != nil && (last == nil || *last != tree) {
		fmt.Fprintf(runner, "signed %d %x\n", tree.Size, tree.Root)
	}
	signature, err := signer.Sign(tree)
	if err == nil && Skew() != 0 {
		// The library reads the true clock, so the cosignature is made again.
		at := Now().Unix()
		raw := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, signature.Hash), uint64(at))
		raw = append(raw, ed25519.Sign(*key.Load(), fmt.Appendf(nil, "cosignature/v1\ntime %d\n%s", at, tree.Text()))...)
		signature.Base64 = base64.StdEncoding.EncodeToString(raw)
	}
	return signature, err
}
