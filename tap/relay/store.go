package relay

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// The store is one database, so that a message moves from each list to the next
// in one transaction, and a crash finds it in exactly one:
//
//	source broker -> backlog -> outbox -> claims -> ledger
//
// It gets its number, and its signed bytes, on the way into the outbox.
const (
	storeName   = "relay.db"
	storeFormat = 1

	label    cell[identity]   = "label"
	cursor   cell[cut]        = "cursor"
	recent   list[trace]      = "recent"
	claims   list[[]byte]     = "claims"
	unposted list[DeadLetter] = "letters"
)

// laneStore names one agreement's part of the store.
type laneStore struct {
	number  cell[uint64] // The last that was given out.
	backlog list[original]
	outbox  list[parcel]
	charges list[charge]
}

func laneStoreOf(id uint64) laneStore {
	return laneStore{
		cell[uint64](fmt.Sprint("number ", id)), list[original](fmt.Sprint("backlog ", id)),
		list[parcel](fmt.Sprint("outbox ", id)), list[charge](fmt.Sprint("charges ", id)),
	}
}

// An identity says whose store it is.
type identity struct {
	Format  int    `json:"format"`
	Ledger  string `json:"ledger"`
	Subject string `json:"subject"`
}

func openStore(dir string, want identity) (*bolt.DB, error) {
	path := filepath.Join(dir, storeName)
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	err = db.Update(func(tx *bolt.Tx) error {
		switch have, err := label.get(tx); {
		case err != nil || have == want:
			return err
		case have == identity{}:
			return errors.Join(label.put(tx, want), cursor.put(tx, cut{Spool: rand.Text(), Number: 1}))
		case have.Format != want.Format:
			return fmt.Errorf("it has format %d, and this program knows format %d", have.Format, want.Format)
		default:
			return fmt.Errorf("it belongs to %s on the ledger %s: use that key and trust file, or another directory", have.Subject, have.Ledger)
		}
	})
	if err = errors.Join(err, disk.SyncDir(dir)); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	return db, nil
}

// A cell holds one value.
type cell[T any] string

var cells = []byte("cells")

// get returns the zero value if none was put.
func (c cell[T]) get(tx *bolt.Tx) (v T, err error) {
	if b := tx.Bucket(cells); b != nil && b.Get([]byte(c)) != nil {
		err = strictjson.UnmarshalOpen(b.Get([]byte(c)), &v)
	}
	return v, err
}

func (c cell[T]) put(tx *bolt.Tx, v T) error {
	b, err := tx.CreateBucketIfNotExists(cells)
	if err != nil {
		return err
	}
	data, err := strictjson.Marshal(v)
	if err != nil {
		return err
	}
	return b.Put([]byte(c), data)
}

// A list holds values in the order in which they were added.
type list[T any] string

// An item is a value in a list, with its key and its size there.
type item[T any] struct {
	key   uint64
	size  int64
	value T
}

func keyOf(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func (l list[T]) add(tx *bolt.Tx, values ...T) ([]item[T], error) {
	b, err := tx.CreateBucketIfNotExists([]byte(l))
	if err != nil {
		return nil, err
	}
	b.FillPercent = 1 // Nothing is ever put between two keys.
	items := make([]item[T], len(values))
	for i, v := range values {
		data, err := strictjson.Marshal(v)
		if err != nil {
			return nil, err
		}
		key, err := b.NextSequence()
		if err == nil {
			err = b.Put(keyOf(key), data)
		}
		if err != nil {
			return nil, err
		}
		items[i] = item[T]{key, int64(len(data)), v}
	}
	return items, nil
}

// head returns the oldest items: at most count, and no more once they have size bytes.
func (l list[T]) head(db *bolt.DB, count int, size int64) (items []item[T], _ error) {
	err := db.View(func(tx *bolt.Tx) error {
		b := tx.Bucket([]byte(l))
		if b == nil {
			return nil
		}
		c := b.Cursor()
		for key, data := c.First(); key != nil && len(items) < count && size > 0; key, data = c.Next() {
			next := item[T]{key: binary.BigEndian.Uint64(key), size: int64(len(data))}
			if err := strictjson.Unmarshal(data, &next.value); err != nil {
				return fmt.Errorf("%s is damaged in %s: %w", db.Path(), l, err)
			}
			items, size = append(items, next), size-next.size
		}
		return nil
	})
	return items, err
}

func (l list[T]) all(db *bolt.DB) ([]item[T], error) { return l.head(db, math.MaxInt, math.MaxInt64) }

// weigh returns the number of items and their size.
func (l list[T]) weigh(tx *bolt.Tx) (count int, size int64) {
	if b := tx.Bucket([]byte(l)); b != nil {
		_ = b.ForEach(func(_, data []byte) error { // It fails only if this does.
			count, size = count+1, size+int64(len(data))
			return nil
		})
	}
	return count, size
}

// drop removes the items up to a key.
func (l list[T]) drop(tx *bolt.Tx, through uint64) error {
	b := tx.Bucket([]byte(l))
	if b == nil {
		return nil
	}
	first, _ := b.Cursor().First()
	if first == nil {
		return nil
	}
	for key := binary.BigEndian.Uint64(first); key <= through; key++ {
		if err := b.Delete(keyOf(key)); err != nil {
			return err
		}
	}
	return nil
}

func last[T any](items []item[T]) (key uint64) {
	if len(items) > 0 {
		key = items[len(items)-1].key
	}
	return key
}

func sizeOf[T any](items []item[T]) (size int64) {
	for _, one := range items {
		size += one.size
	}
	return size
}
