package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
	"github.com/counterfoil/counterfoil/internal/jcs"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/cxl"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

const (
	// maxLogLine bounds a message read with --lines.
	maxLogLine = 128 << 20
	// logHead is how much of a file is held to see what kind of message it is. Any
	// file that has a canonical form is shorter.
	logHead = jcs.MaxSize + 1
	// maxLogWarnings keeps one mistake, made on every line, from filling the screen.
	maxLogWarnings = 10
)

// A logReader turns files into claims. It never changes a message's bytes.
type logReader struct {
	app       *app
	lines     bool
	canonical bool
	signature string
	topic     string // From --topic.
	fallback  string
	keyring   *privacy.Keyring
	warnings  int
}

func (r *logReader) readAll(ctx context.Context, files []*loggedFile, items chan<- logItem) error {
	for _, from := range files {
		send := func(line int, claim *entry.Message) error {
			item := logItem{from: from, line: line, claim: claim, digest: claim.Digest, topic: claim.Topic}
			if err := r.keyring.Conceal(claim); err != nil {
				return err
			}
			select {
			case items <- item:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := r.readFile(from.File, send); err != nil {
			return err
		}
	}
	return nil
}

func (r *logReader) readFile(path string, send func(line int, claim *entry.Message) error) error {
	if r.signature != "" {
		m, err := offline.Inputs{Message: path, Signature: r.signature, Stdin: r.app.stdin}.ReadMessage()
		if err != nil {
			return err
		}
		if _, err := pki.PeekMessage(m.Body, m.Signature); err != nil {
			return inFile(r.signature, err)
		}
		return send(0, r.claim(m.Body, m.Signature, path, 0))
	}
	in := r.app.stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return inFile(path, errors.Unwrap(err))
		}
		defer f.Close()
		in = f
	}
	if r.lines {
		return inFile(path, r.readLines(in, path, send))
	}
	claim, err := r.readWhole(in, path)
	if err != nil {
		return inFile(path, err)
	}
	return send(0, claim)
}

func (r *logReader) readLines(in io.Reader, path string, send func(int, *entry.Message) error) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, 64<<10), maxLogLine)
	number := 0
	for lines.Scan() {
		number++
		line := lines.Bytes()
		if number == 1 && (bytes.HasPrefix(line, []byte{0xff, 0xfe}) || bytes.HasPrefix(line, []byte{0xfe, 0xff})) {
			return errors.New("the text is UTF-16, whose lines cannot be split without changing their bytes; save it as UTF-8, or log it whole")
		}
		if number == 1 && bytes.HasPrefix(line, []byte("\uFEFF")) {
			r.warn(path, number, "the byte order mark is logged as part of this line")
		}
		if bytes.IndexByte(line, '\r') >= 0 {
			r.warn(path, number, "a carriage return without a line feed does not end a line, and is logged as part of it")
		}
		if err := send(number, r.claim(line, "", path, number)); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d MiB; log it as a file of its own", number+1, maxLogLine>>20)
	}
	return lines.Err()
}

// readWhole hashes a large unsigned file as it goes by, so it may be any size.
func (r *logReader) readWhole(in io.Reader, path string) (*entry.Message, error) {
	head, err := io.ReadAll(io.LimitReader(in, logHead))
	if err != nil {
		return nil, err
	}
	if len(head) < logHead {
		return r.claim(head, "", path, 0), nil
	}
	all := io.MultiReader(bytes.NewReader(head), in)
	if _, err := pki.PeekMessage(head, ""); !errors.Is(err, pki.ErrUnsigned) {
		body, err := textfile.ReadAll(all, offline.MaxMessage)
		if err != nil {
			return nil, err
		}
		return r.claim(body, "", path, 0), nil
	}
	r.canonicalDigest(head, path, 0) // for the warning
	hash := sha256.New()
	size, err := io.Copy(hash, all)
	return &entry.Message{Digest: [32]byte(hash.Sum(nil)), Size: uint64(size), Seen: time.Now(), Topic: cmp.Or(r.topic, r.fallback)}, err
}

func (r *logReader) claim(body []byte, detached, path string, line int) *entry.Message {
	m := &entry.Message{Digest: sha256.Sum256(body), Size: uint64(len(body)), Seen: time.Now(), Topic: cmp.Or(r.topic, r.fallback)}
	payload := body
	signed, err := pki.ParseMessage(body, detached)
	switch {
	case err == nil:
		m.Signature, m.Topic, payload = entry.SignatureOf(signed), cmp.Or(r.topic, signed.Topic), signed.Payload
		m.Agreement = signed.Agreement
		if m.Topic != signed.Topic {
			r.warn(path, line, "it was signed for "+signed.Topic+", so this sighting will not verify")
		}
	case errors.Is(err, pki.ErrUnsigned):
	case bytes.HasSuffix(body, []byte("\n")):
		r.warn(path, line, "a signed message with a line end after it will not verify; remove the line end, or use --lines")
	default:
		r.warn(path, line, "a damaged signed message will not verify: "+err.Error())
	}
	m.Conversation, m.Canonical = cxl.Conversation(payload), r.canonicalDigest(body, path, line)
	return m
}

func (r *logReader) canonicalDigest(body []byte, path string, line int) *[32]byte {
	if !r.canonical {
		return nil
	}
	canonical, err := jcs.Transform(body)
	if err != nil {
		r.warn(path, line, "it is logged with no canonical digest: "+err.Error())
		return nil
	}
	return new(sha256.Sum256(canonical))
}

func (r *logReader) warn(path string, line int, warning string) {
	switch r.warnings++; {
	case r.warnings <= maxLogWarnings:
		r.app.sayf("warning: %s: %s", logPlace(path, line), warning)
	case r.warnings == maxLogWarnings+1:
		r.app.sayf("warning: further warnings are not shown")
	}
}
