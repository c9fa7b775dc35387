package peers

import (
	"context"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	tiles "github.com/transparency-dev/tessera/api"
	"github.com/transparency-dev/tessera/client"
	"github.com/transparency-dev/tessera/fsck"
	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/internal/bench"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/pki"
)

// Tessera is given a node's URL, its log key and a bearer token, and nothing of ours.
func TestTesseraAcceptsOurTiles(t *testing.T) {
	ctx, l := t.Context(), ledgertest.Start(t, 1)
	origin, factory := l.Trust().Ledger(), ledgertest.Client(t, l, "factory")
	verifier := must(note.NewVerifier(must(checkpoint.LogKey(origin, l.Trust().Roster()[0]))))
	claims := fmt.Appendf(nil, `{"aud":%q,"iat":%d,"exp":%d}`, origin, time.Now().Unix(), time.Now().Add(5*time.Minute).Unix())
	fetcher := must(client.NewHTTPFetcher(must(url.Parse(l.URLs()[0])), nil))
	fetcher.SetAuthorizationHeader("Bearer " + must(l.Admin("auditor").SignToken(pki.TypeAccess, claims)))
	tracker := must(client.NewLogStateTracker(ctx, fetcher.ReadTile, nil, verifier, origin, client.UnilateralConsensus(fetcher.ReadCheckpoint)))
	traffic := must(bench.NewTraffic("factory", false))

	// One partial tile, exactly one full one, and then three levels of them.
	for _, size := range []uint64{100, 256, 70_000} {
		must(traffic.Run(ctx, factory, bench.Load{Entries: int(size - tracker.Latest().Size - 1)}))
		if _, _, _, err := tracker.Update(ctx); err != nil {
			t.Fatalf("following the log to %d entries: %v", size, err)
		}
		head := tracker.Latest()
		if head.Size < size || size == 256 && head.Size != size {
			t.Fatalf("the checkpoint has %d entries, want %d", head.Size, size)
		}
		if err := fsck.New(origin, verifier, fetcher, leafHashes, fsck.Opts{N: 4}).Check(ctx); err != nil {
			t.Fatalf("fsck of %d entries: %v", head.Size, err)
		}
		builder := must(client.NewProofBuilder(ctx, head.Size, fetcher.ReadTile))
		for _, index := range []uint64{0, size / 2, head.Size - 1} {
			bundle := must(client.GetEntryBundle(ctx, fetcher.ReadEntryBundle, index/256, head.Size))
			leaf := rfc6962.DefaultHasher.HashLeaf(bundle.Entries[index%256])
			if err := proof.VerifyInclusion(rfc6962.DefaultHasher, index, head.Size, leaf, must(builder.InclusionProof(ctx, index)), head.Hash); err != nil {
				t.Errorf("entry %d of %d: %v", index, head.Size, err)
			}
		}
		// The check can fail.
		if size == 100 && fsck.New(origin, verifier, bentBundles{fetcher}, leafHashes, fsck.Opts{N: 4}).Check(ctx) == nil {
			t.Error("fsck accepts a changed entry")
		}
	}
}

func leafHashes(encoded []byte) (hashes [][]byte, _ error) {
	var bundle tiles.EntryBundle
	err := bundle.UnmarshalText(encoded)
	for _, e := range bundle.Entries {
		hashes = append(hashes, rfc6962.DefaultHasher.HashLeaf(e))
	}
	return hashes, err
}

type bentBundles struct{ fsck.Fetcher }

func (b bentBundles) ReadEntryBundle(ctx context.Context, index uint64, width uint8) ([]byte, error) {
	bundle := must(b.Fetcher.ReadEntryBundle(ctx, index, width))
	bundle[len(bundle)-1] ^= 1
	return bundle, nil
}
