package store

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/mod/sumdb/tlog"
)

// bundleOverhead is the memory of a bundle's hashes and offsets.
const bundleOverhead = len(nodes{})*tlog.HashSize + 4*bundleWidth

// bundleCache keeps the most recently used full bundles. It counts bytes, since
// one bundle may be thousands of times the size of another. The newest is kept
// whatever its size, or each hash of a proof would read it again.
type bundleCache struct {
	mu    sync.Mutex
	limit int
	bytes int
	lru   *simplelru.LRU[uint64, bundle]
}

func newBundleCache(limit int) *bundleCache {
	c := &bundleCache{limit: limit}
	// The only error is for a size below one.
	c.lru, _ = simplelru.NewLRU(1+limit/bundleOverhead, func(_ uint64, b bundle) {
		c.bytes -= cap(b.data) + bundleOverhead
	})
	return c
}

func (c *bundleCache) get(number uint64) (bundle, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lru.Get(number)
}

func (c *bundleCache) add(number uint64, b bundle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lru.Remove(number)
	c.lru.Add(number, b)
	c.bytes += cap(b.data) + bundleOverhead
	for c.bytes > c.limit && c.lru.Len() > 1 {
		c.lru.RemoveOldest()
	}
}
