package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

const (
	memoryFile   = "seen.json"
	memoryFormat = "foil-seen/1"
)

// A memory is what a monitor keeps between runs.
type memory struct {
	Format string `json:"format"`
	Ledger string `json:"ledger"`
	// Best is the largest checkpoint that was proved to extend all before it. Edge
	// locates a fork even when every node has dropped this history.
	Best  *evidence.Head  `json:"best,omitempty"`
	From  string          `json:"from,omitempty"`
	Edge  tree.Edge       `json:"edge,omitempty"`
	Nodes map[string]seen `json:"nodes"`
}

// seen is what is remembered of one node.
type seen struct {
	// Size is the most that it has shown.
	Size uint64 `json:"size"`
	// SilentSince is set while it gives no answer.
	SilentSince time.Time `json:"silent_since,omitzero"`
}

// recall never starts afresh over a file that it cannot read: whoever rolls a log
// back would be glad of that.
func (m *Monitor) recall() error {
	path := filepath.Join(m.cfg.Dir, memoryFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var kept memory
	if err == nil {
		err = strictjson.Unmarshal(data, &kept)
	}
	switch {
	case err != nil:
	case kept.Format != memoryFormat:
		err = fmt.Errorf("its format is %.40q, not %q", kept.Format, memoryFormat)
	case kept.Ledger != m.trust.Ledger():
		return fmt.Errorf("%s is the memory of another ledger, %.150q; choose another directory", path, kept.Ledger)
	case kept.Best != nil:
		m.best, err = open(m.trust, *kept.Best, kept.From)
	}
	if err != nil {
		return fmt.Errorf("%s cannot be used: %s; keep it as evidence, and choose another directory to start afresh", path, detail(err))
	}
	if m.best != nil {
		m.best.edge, m.trust = kept.Edge, m.best.trust
	}
	for name, node := range kept.Nodes {
		m.nodes[name] = node
	}
	return nil
}

func (m *Monitor) remember() error {
	if m.cfg.Dir == "" {
		return nil
	}
	kept := memory{Format: memoryFormat, Ledger: m.trust.Ledger(), Nodes: m.nodes}
	if m.best != nil {
		kept.Best, kept.From, kept.Edge = &m.best.head, m.best.from, m.best.edge
	}
	data, err := strictjson.MarshalIndent(kept)
	if err != nil || string(data) == m.saved {
		return err
	}
	if err := disk.Replace(filepath.Join(m.cfg.Dir, memoryFile), data, 0o600); err != nil {
		return err
	}
	m.saved = string(data)
	return nil
}

// keep writes a fork's evidence under a name that follows from its two checkpoints.
func (m *Monitor) keep(fork *evidence.Fork, a, b *view) (path string, err error) {
	data, err := fork.Marshal()
	if err != nil {
		return "", err
	}
	path = filepath.Join(m.cfg.EvidenceDir, fmt.Sprintf("fork-%x-%x.json", a.Root[:8], b.Root[:8]))
	if err := disk.WriteNew(path, data, 0o644); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return path, nil
}
