package cli

import (
	"io"
	"sync"
	"time"
)

// Long work reports on stderr every second on a terminal, and less often into a
// log. Work that ends sooner says nothing.
const (
	progressOnTerminal = time.Second
	progressInLog      = 5 * time.Second
)

func (a *app) progressInterval() time.Duration {
	if a.stderr.isTerminal() {
		return progressOnTerminal
	}
	return progressInLog
}

// occasionally returns a sayf that drops what comes too soon after its last line.
// It is safe for concurrent use.
func (a *app) occasionally() func(format string, args ...any) {
	var mu sync.Mutex
	every, last := a.progressInterval(), time.Now()
	return func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(last) >= every {
			last = time.Now()
			a.sayf(format, args...)
		}
	}
}

// progress tells of work through a known number of entries.
func (a *app) progress(verb string) func(done, total uint64) {
	say := a.occasionally()
	return func(done, total uint64) {
		if done < total {
			say("%s %d of %d entries (%d%%)", verb, done, total, done*100/total)
		}
	}
}

// byteProgress returns a writer that tells how much it has been given.
func (a *app) byteProgress(verb string) io.Writer {
	return &byteCounter{verb: verb, say: a.occasionally()}
}

type byteCounter struct {
	verb  string
	say   func(format string, args ...any)
	count int64
}

func (c *byteCounter) Write(p []byte) (int, error) {
	c.count += int64(len(p))
	c.say("%s %.1f MB", c.verb, float64(c.count)/1e6)
	return len(p), nil
}

// working tells of work that cannot say how far it is, until stop is called. It
// is silent while anything else is written to stderr.
func (a *app) working(what string) (stop func()) {
	began, every, stopped := time.Now(), a.progressInterval(), make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(every):
				if time.Since(a.stderr.lastUsed()) >= every {
					a.sayf("still %s, after %s", what, time.Since(began).Round(time.Second))
				}
			}
		}
	})
	return func() {
		close(stopped)
		ticking.Wait()
	}
}
