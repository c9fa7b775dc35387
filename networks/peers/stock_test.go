package peers

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	abci "github.com/cometbft/cometbft/abci/types"
	"github.com/cometbft/cometbft/config"
	cmted25519 "github.com/cometbft/cometbft/crypto/ed25519"
	"github.com/cometbft/cometbft/libs/log"
	"github.com/cometbft/cometbft/mempool"
	"github.com/cometbft/cometbft/node"
	"github.com/cometbft/cometbft/p2p"
	"github.com/cometbft/cometbft/privval"
	"github.com/cometbft/cometbft/proxy"
	"github.com/cometbft/cometbft/types"

	"github.com/counterfoil/counterfoil/internal/bench"
	"github.com/counterfoil/counterfoil/internal/loopback"
)

// A stockApp is the usual way to log messages on CometBFT, at its cheapest: a
// signed transaction each, checked once per node and appended to a synced file.
type stockApp struct {
	abci.BaseApplication
	key       ed25519.PublicKey
	file      *os.File
	checked   sync.Map
	block     [][]byte
	committed func([]byte)
}

func (a *stockApp) valid(tx []byte) bool {
	id := sha256.Sum256(tx)
	if _, ok := a.checked.Load(id); ok {
		return true
	}
	ok := ed25519.Verify(a.key, tx[ed25519.SignatureSize:], tx[:ed25519.SignatureSize])
	if ok {
		a.checked.Store(id, true)
	}
	return ok
}

func (a *stockApp) CheckTx(_ context.Context, req *abci.RequestCheckTx) (*abci.ResponseCheckTx, error) {
	return &abci.ResponseCheckTx{Code: map[bool]uint32{false: 1}[a.valid(req.Tx)]}, nil
}

func (a *stockApp) FinalizeBlock(ctx context.Context, req *abci.RequestFinalizeBlock) (*abci.ResponseFinalizeBlock, error) {
	a.block = slices.DeleteFunc(slices.Clone(req.Txs), func(tx []byte) bool { return !a.valid(tx) })
	return a.BaseApplication.FinalizeBlock(ctx, req)
}

func (a *stockApp) Commit(context.Context, *abci.RequestCommit) (*abci.ResponseCommit, error) {
	must(a.file.Write(slices.Concat(a.block...)))
	must(0, a.file.Sync())
	for _, tx := range a.block {
		a.committed(tx)
	}
	return &abci.ResponseCommit{}, nil
}

// stock runs four validators with CometBFT's default settings, less the transaction
// indexer. It offers rate transactions a second, or all that the mempool takes, and
// returns the rate of commits and their median delay in milliseconds.
func stock(b *testing.B, rate int) (perSecond, p50 float64) {
	public, private, _ := ed25519.GenerateKey(nil)
	var mu sync.Mutex
	var delays []float64
	var first, last time.Time
	sent := map[string]time.Time{}
	nodes := stockNodes(b, public, func(tx []byte) {
		mu.Lock()
		defer mu.Unlock()
		if at, ok := sent[string(tx)]; ok {
			delays, last = append(delays, millis(at)), time.Now()
			delete(sent, string(tx))
		}
	})
	source := must(bench.NewTraffic("factory", false)).Source()
	first = time.Now()
	for i := 0; time.Since(first) < 2*window; i++ {
		if rate > 0 {
			time.Sleep(time.Until(first.Add(time.Duration(i) * time.Second / time.Duration(rate))))
		}
		claim := must(source.Next(time.Now()).AppendClaim(nil))
		tx := append(ed25519.Sign(private, claim), claim...)
		mu.Lock()
		sent[string(tx)] = time.Now()
		mu.Unlock()
		for nodes[0].Mempool().CheckTx(tx, nil, mempool.TxInfo{}) != nil && time.Since(first) < 2*window {
			time.Sleep(time.Millisecond)
		}
	}
	// Stopping a node whose peers are still talking to it can panic the process.
	for _, n := range nodes {
		must(0, n.Switch().Stop())
	}
	time.Sleep(3 * time.Second)
	for _, n := range nodes {
		must(0, n.Stop())
	}
	return float64(len(delays)) / last.Sub(first).Seconds(), median(delays)
}

func stockNodes(b *testing.B, key ed25519.PublicKey, committed func([]byte)) (nodes []*node.Node) {
	genesis := &types.GenesisDoc{ChainID: "stock", GenesisTime: time.Now()}
	var configs []*config.Config
	var signers []*privval.FilePV
	var keys []*p2p.NodeKey
	var peers []string
	for i := range 4 {
		c, address := config.DefaultConfig().SetRoot(b.TempDir()), must(loopback.FreeAddress())
		config.EnsureRoot(c.RootDir)
		c.RPC.ListenAddress, c.TxIndex.Indexer = "", "null"
		c.P2P.ListenAddress, c.P2P.AllowDuplicateIP, c.P2P.AddrBookStrict, c.P2P.PexReactor = "tcp://"+address, true, false, false
		c.P2P.PersistentPeers = strings.Join(peers, ",")
		configs, keys = append(configs, c), append(keys, &p2p.NodeKey{PrivKey: cmted25519.GenPrivKey()})
		signers = append(signers, privval.GenFilePV(c.PrivValidatorKeyFile(), c.PrivValidatorStateFile()))
		peers = append(peers, fmt.Sprintf("%s@%s", keys[i].ID(), address))
		genesis.Validators = append(genesis.Validators, types.GenesisValidator{PubKey: signers[i].Key.PubKey, Power: 10})
	}
	must(0, genesis.ValidateAndComplete())
	for i, c := range configs {
		app := &stockApp{key: key, file: must(os.Create(filepath.Join(c.RootDir, "log"))), committed: func([]byte) {}}
		if i == 0 {
			app.committed = committed
		}
		n := must(node.NewNode(c, signers[i], keys[i], proxy.NewLocalClientCreator(app), func() (*types.GenesisDoc, error) { return genesis, nil },
			config.DefaultDBProvider, node.DefaultMetricsProvider(c.Instrumentation), log.NewNopLogger()))
		must(0, n.Start())
		nodes = append(nodes, n)
	}
	for start := time.Now(); slices.ContainsFunc(nodes, func(n *node.Node) bool { return n.BlockStore().Height() < 3 }); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			b.Fatal("stock CometBFT makes no blocks")
		}
	}
	return nodes
}
