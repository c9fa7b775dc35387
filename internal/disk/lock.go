package disk

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/gofrs/flock"
)

// ErrInUse is matched by the error of a Lock that somebody else holds.
var ErrInUse = errors.New("in use by another process")

// LockName is the file that Lock keeps in its directory.
const LockName = "foil.lock"

// Lock takes the exclusive use of dir, which must exist, without waiting.
// The system drops the lock when the process ends, so a crash leaves nothing
// to clear up. A second Lock in the same process is refused too.
func Lock(dir string) (unlock func() error, err error) {
	lock := flock.New(filepath.Join(dir, LockName))
	held, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("locking %s: %w", dir, err)
	}
	if !held {
		return nil, fmt.Errorf("%s is %w: stop that process, or choose another directory", dir, ErrInUse)
	}
	return lock.Unlock, nil
}
