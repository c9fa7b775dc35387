package login

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sync/semaphore"
)

var errPassword = errors.New("wrong user name or password")

// A passwordFile follows a file on disk.
type passwordFile struct {
	path string
	// hashing bounds the memory and processors that a flood of guesses can take.
	hashing *semaphore.Weighted
	// proved holds, for a slow hash, a keyed sum of the password that matched it,
	// so that a fleet can reconnect at once.
	proved sync.Map
	pepper string

	mu    sync.Mutex
	seen  os.FileInfo
	users Users
	err   error
}

func newPasswordFile(path string) *passwordFile {
	return &passwordFile{path: path, pepper: rand.Text(), hashing: semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0)))}
}

// current returns the users as the file has them now. A file that cannot be
// read admits nobody, since the change may have been a removal.
func (f *passwordFile) current() (Users, error) {
	if f.path == "" {
		return nil, nil
	}
	now, err := os.Stat(f.path)
	if err != nil {
		return nil, fmt.Errorf("the password file: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err != nil || f.seen == nil || !os.SameFile(f.seen, now) || !f.seen.ModTime().Equal(now.ModTime()) || f.seen.Size() != now.Size() {
		f.seen = now
		f.users, f.err = ReadUsers(f.path)
	}
	return f.users, f.err
}

func (f *passwordFile) check(ctx context.Context, name, password string) (subject string, _ error) {
	users, err := f.current()
	if err != nil {
		return "", err
	}
	user, listed := users[name]
	if !listed || password == "" || len(password) > MaxPassword {
		return "", errPassword
	}
	good, err := f.matches(ctx, user.Hash, password)
	if err != nil {
		return "", err
	} else if !good {
		return "", errPassword
	}
	return user.Subject, nil
}

func (f *passwordFile) matches(ctx context.Context, h Hash, password string) (bool, error) {
	if !h.slow() {
		return h.matches(password), nil
	}
	mac := hmac.New(sha256.New, []byte(f.pepper))
	mac.Write([]byte(password))
	sum := mac.Sum(nil)
	if proved, ok := f.proved.Load(h); ok && hmac.Equal(proved.([]byte), sum) {
		return true, nil
	}
	if err := f.hashing.Acquire(ctx, 1); err != nil {
		return false, fmt.Errorf("too many passwords are waiting to be checked: %w", err)
	}
	defer f.hashing.Release(1)
	good := h.matches(password)
	if good {
		f.proved.Store(h, sum)
	}
	return good, nil
}
