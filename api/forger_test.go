package api_test

import (
	"bytes"
	"crypto/ed25519"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
)

// A forger answers from a log of its own: the genesis, and whatever is asked for.
type forger struct {
	trust *receipt.Trust
	// signers are the names that it signs under, each with a key.
	signers []checkpoint.Signer
	// message is the entry of a message that was never logged.
	message []byte
	lies    atomic.Int32
}

func (f *forger) receipt(forged []byte) *receipt.Receipt {
	genesis := tlog.RecordHash(f.trust.GenesisEntry())
	tree := checkpoint.Tree{Ledger: f.trust.Ledger(), Size: 2, Root: tlog.NodeHash(genesis, tlog.RecordHash(forged))}
	var signatures []note.Signature
	for _, s := range f.signers {
		signatures = append(signatures, must(s.Sign(tree)))
	}
	f.lies.Add(1)
	return &receipt.Receipt{Proved: receipt.Proved{Index: 1, Entry: forged, Proof: [][]byte{genesis[:]}}, Checkpoint: string(tree.Note(signatures...))}
}

func (f *forger) tell(w http.ResponseWriter, r *http.Request, truth func() []byte) {
	switch {
	case r.URL.Path == "/v1/batches":
		statement, _, _ := strings.Cut(string(must(io.ReadAll(r.Body))), "\n")
		e := entry.Entry{Kind: entry.KindStatement, Time: time.Now(), Statement: &entry.Statement{JWS: statement, Subject: "factory"}}
		says(200, `{"index":1,"receipt":%s}`, f.receipt(must(e.Marshal())).Marshal())(w, nil, nil)
	case strings.HasPrefix(r.URL.Path, "/v1/receipts"):
		_, _ = w.Write(f.receipt(f.message).Marshal())
	case r.URL.Path == "/checkpoint":
		_, _ = io.WriteString(w, f.receipt(f.message).Checkpoint)
	default:
		_, _ = w.Write(truth())
	}
}

// The same forgeries with a quorum's keys fool the client, so only the count stops them.
func TestAValidatorCannotForgeWithItsOwnKeys(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	held := map[entry.NodeKey]ed25519.PrivateKey{}
	ledger, ctx := ledgertest.Start(t, 4, func(c *networks.Config) {
		mu.Lock()
		defer mu.Unlock()
		for _, key := range must(chain.ReadKeys(c.Dir)).Signers() {
			held[entry.NodeKey(key.Public().(ed25519.PublicKey))] = key.(ed25519.PrivateKey)
		}
	}), t.Context()
	roster, admin := ledger.Trust().Roster(), ledger.Admin("factory")
	signer := func(name, key int) checkpoint.Signer {
		return must(checkpoint.NewCosigner(roster[name].Name, held[roster[key].CheckpointKey]))
	}
	honest, never := dial(t, ledger, admin, ledger.URLs()[1:]...), receipt.Message{Body: []byte("never sent")}
	logged := must(honest.ReceiptAt(ctx, must(honest.LogBatch(ctx, "spool", 1, batchOf("sent"))).Index+1))
	e := must(entry.Parse(logged.Entry))
	e.Message = entry.Sighting("factory/line", never.Body, "", time.Unix(1e9, 0))
	message := must(e.Marshal())

	// fooled says which of a client's four answers are the forger's.
	fooled := func(client *api.Client, spool string) (answers [4]bool) {
		_, err := client.LogBatch(ctx, spool, 1, batchOf(spool))
		answers[0] = err == nil && sightingsOf(t, honest, spool) == 0
		v, err := client.Verify(ctx, never)
		answers[1] = err == nil && v.OK()
		r, err := client.ReceiptAt(ctx, 1)
		answers[2] = err == nil && bytes.Equal(r.Entry, message)
		head, err := client.Checkpoint(ctx)
		answers[3] = err == nil && head.Size == 2
		return answers
	}
	for name, signers := range map[string][]checkpoint.Signer{
		"alone":     {signer(0, 0)},
		"thrice":    {signer(0, 0), signer(0, 0), signer(0, 0)},
		"as-others": {signer(0, 0), signer(1, 0), signer(2, 0)},
		"two":       {signer(0, 0), signer(1, 1), must(checkpoint.NewLogSigner(ledger.Trust().Ledger(), held[roster[0].LogKey]))},
		"quorum":    {signer(0, 0), signer(1, 1), signer(2, 2)},
	} {
		f := &forger{trust: ledger.Trust(), signers: signers, message: message}
		url, works := front(t, ledger, f.tell), name == "quorum"
		if got := fooled(dial(t, ledger, admin, url), name); got != [4]bool{works, works, works, works} || f.lies.Load() < 4 {
			t.Errorf("%s: %d lies, and fooled is %v", name, f.lies.Load(), got)
		}
		if works {
			continue
		}
		// Beside the other three, the write is logged after all.
		told := f.lies.Load()
		client := dial(t, ledger, admin, append([]string{url}, ledger.URLs()[1:]...)...)
		ack, err := client.LogBatch(ctx, name, 1, batchOf(name))
		if v := must(client.Verify(ctx, receipt.Message{Body: []byte(name)})); err != nil || !v.OK() || v.Index != ack.Index+1 || f.lies.Load() == told {
			t.Errorf("%s, beside the others: %v, %v", name, v, err)
		}
	}
}
