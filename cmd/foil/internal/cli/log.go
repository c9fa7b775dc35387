package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// logLinger is how long a batch waits to fill, so that a slow pipe's lines are
// logged as they come.
const logLinger = 200 * time.Millisecond

type logCmd struct {
	Topic     string   `type:"nonempty" placeholder:"TOPIC" help:"Topic to log under. The default is a signed message's own, and otherwise MEMBER/files."`
	Lines     bool     `xor:"form" help:"Log each line, less its LF or CRLF, as a message."`
	Signature string   `type:"nonempty" xor:"form" placeholder:"FILE" help:"The detached signature of the one file."`
	Keyring   string   `type:"nonempty" placeholder:"DIR" help:"Conceal digests and topics as this privacy keyring says."`
	Canonical bool     `help:"Also log the digest of JSON's canonical form, so that a reordered copy finds its receipt."`
	Each      bool     `help:"Print each message's entry and digest as it is logged, not a summary."`
	Files     []string `arg:"" name:"file" help:"Files, or - for the standard input."`
}

func (*logCmd) Help() string {
	return `Only digests leave this machine. The command returns when the validators have signed for every message, so each has a receipt. Signed messages are recognised and logged with their signer.

Example:

	foil log contract.pdf
	foil log --lines --topic factory/press-7/temperature readings.csv`
}

// A loggedFile sums up what has been logged from one file.
type loggedFile struct {
	File  string `json:"file"`
	Count int    `json:"count"`
	// First and Last are entries. Others' entries may lie between them.
	First uint64 `json:"first,omitzero"`
	Last  uint64 `json:"last,omitzero"`
	// Topic is empty if the messages had several, and Digest with --lines.
	Topic  string `json:"topic,omitzero"`
	Digest string `json:"digest,omitzero"`
}

// A logItem is one message on its way to the ledger.
type logItem struct {
	from  *loggedFile
	line  int // Zero for a whole file.
	claim *entry.Message
	// The claim's digest and topic before any concealment.
	digest [32]byte
	topic  string
}

func (c *logCmd) Run(a *app) error {
	reader, err := c.newReader(a)
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(a.context())
	defer cancel()
	if c.Topic == "" {
		self, err := client.Self(ctx)
		if err != nil {
			return err
		}
		reader.fallback = self.Member + "/files"
	}
	files := make([]*loggedFile, len(c.Files))
	for i, path := range c.Files {
		files[i] = &loggedFile{File: path}
	}
	// One batch is read while the last is being agreed.
	items := make(chan logItem, entry.MaxBatchClaims)
	var readErr error
	go func() {
		defer close(items)
		readErr = reader.readAll(ctx, files, items)
	}()
	w := &logWriter{app: a, client: client, spool: rand.Text(), each: c.Each, progress: a.occasionally()}
	if err = w.writeAll(ctx, items); err == nil {
		err = readErr
	}
	if err != nil && w.logged == 0 {
		return err
	}
	if err != nil {
		err = fmt.Errorf("%w\nstopped after logging %s", err, counted(w.logged, "message"))
	}
	return errors.Join(err, c.summarise(a, files, w.logged))
}

// newReader checks all that it can before anything is logged.
func (c *logCmd) newReader(a *app) (r *logReader, err error) {
	r = &logReader{app: a, lines: c.Lines, canonical: c.Canonical, signature: c.Signature}
	if c.Topic != "" {
		if r.topic, err = topic.Canonical(c.Topic); err != nil {
			return nil, fmt.Errorf("--topic: %w", err)
		}
	}
	if c.Signature != "" && len(c.Files) > 1 {
		return nil, errors.New("--signature belongs to one file; log each on its own")
	}
	for _, path := range c.Files {
		if info, err := os.Stat(path); path != "-" && err != nil {
			return nil, inFile(path, errors.Unwrap(err))
		} else if path != "-" && info.IsDir() {
			return nil, fmt.Errorf("%s is a directory; name the files in it", path)
		}
	}
	if c.Keyring != "" {
		if r.keyring, err = privacy.Open(c.Keyring); err != nil {
			return nil, err
		}
	}
	return r, a.takeStdin(append([]string{c.Signature}, c.Files...)...)
}

func (c *logCmd) summarise(a *app, files []*loggedFile, total int) error {
	if c.Each {
		return nil
	}
	if a.JSON {
		return a.printJSON(map[string]any{"logged": total, "files": files})
	}
	for _, f := range files {
		on := f.Topic
		if on == "" {
			on = "several topics"
		}
		switch {
		case f.Count == 0:
			a.printf("logged nothing of %s", f.File)
		case c.Lines:
			a.printf("logged %s of %s on %s, from entry %d to entry %d", counted(f.Count, "line"), f.File, on, f.First, f.Last)
		default:
			a.printf("logged %s on %s as entry %d, %s", f.File, on, f.First, f.Digest)
		}
	}
	return nil
}

const logProgressBatch = 100

// A logWriter sends items to the ledger in order, a batch at a time.
type logWriter struct {
	app      *app
	client   *api.Client
	each     bool
	progress func(format string, args ...any)

	spool   string
	number  uint64
	batch   entry.Batch
	pending []logItem
	logged  int
}

// writeAll returns nil only once items is closed and all of it is logged.
func (w *logWriter) writeAll(ctx context.Context, items <-chan logItem) error {
	var due <-chan time.Time
	for {
		var err error
		select {
		case <-ctx.Done():
			return withStatus(statusNoAnswer, errors.New("interrupted"))
		case <-due:
			err = w.flush(ctx)
		case item, more := <-items:
			if !more {
				return w.flush(ctx)
			}
			if err = w.add(ctx, item); len(w.pending) == 1 {
				due = time.After(logLinger)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (w *logWriter) add(ctx context.Context, item logItem) error {
	err := w.batch.Add(item.claim)
	if errors.Is(err, entry.ErrBatchFull) {
		if err = w.flush(ctx); err == nil {
			err = w.batch.Add(item.claim)
		}
	}
	if err == nil {
		w.pending = append(w.pending, item)
	}
	return err
}

func (w *logWriter) flush(ctx context.Context) error {
	if len(w.pending) == 0 {
		return nil
	}
	w.number++
	ack, err := w.client.LogBatch(ctx, w.spool, w.number, &w.batch)
	if errors.Is(err, api.ErrUnavailable) || errors.Is(err, context.Canceled) {
		return fmt.Errorf("%w\nunacknowledged, and may yet be logged: %s", err, counted(len(w.pending), "message"))
	}
	if err != nil {
		return err
	}
	for i, item := range w.pending {
		if err := w.record(item, ack.Index+1+uint64(i)); err != nil {
			return err
		}
	}
	// A short batch means that the input is a trickle, which is no long work.
	if !w.each && len(w.pending) >= logProgressBatch {
		w.progress("logged %s", counted(w.logged, "message"))
	}
	w.batch.Reset()
	w.pending = w.pending[:0]
	return nil
}

func (w *logWriter) record(item logItem, index uint64) error {
	f := item.from
	if f.Count == 0 {
		f.First, f.Topic = index, item.topic
	} else if f.Topic != item.topic {
		f.Topic = ""
	}
	if item.line == 0 {
		f.Digest = digestText(item.digest)
	}
	f.Last = index
	f.Count++
	w.logged++
	switch {
	case !w.each:
		return nil
	case !w.app.JSON:
		w.app.printf("%d %s %s", index, digestText(item.digest), logPlace(f.File, item.line))
		return nil
	}
	return w.app.printJSONLine(struct {
		Index  uint64 `json:"index"`
		Digest string `json:"digest"`
		Topic  string `json:"topic"`
		File   string `json:"file"`
		Line   int    `json:"line,omitzero"`
	}{index, digestText(item.digest), item.topic, f.File, item.line})
}

func logPlace(path string, line int) string {
	if line == 0 {
		return path
	}
	return fmt.Sprintf("%s:%d", path, line)
}
