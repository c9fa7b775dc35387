// Package offline is what `foil verify` and foil-verify have in common: how they
// read a message, a receipt and a trust file, and how they print a verdict.
package offline

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// MaxMessage is the most bytes that a message may have: RabbitMQ's own ceiling.
const MaxMessage = 512 << 20

const digestPrefix = "sha256:"

// Inputs are a command line's arguments. Any one file may be "-", for Stdin.
type Inputs struct {
	// Message is a file, or sha256: and the body's digest in hexadecimal.
	Message string
	// Signature is a file that holds a detached JWS. It may be empty.
	Signature string
	// Topic is where the message arrived, as typed. It may be empty.
	Topic string
	// Secrets are exported secrets or keyring directories.
	Secrets []string
	Receipt string
	Trust   string
	Stdin   io.Reader
}

// Verify reads the inputs and judges the message. An error means that something
// could not be read, so that there is no verdict either way.
func (in Inputs) Verify() (receipt.Verdict, error) {
	if in.Receipt == "" {
		return receipt.Verdict{}, errors.New("no receipt: give --receipt FILE; `foil receipt` fetches one")
	}
	if err := in.checkStdin(); err != nil {
		return receipt.Verdict{}, err
	}
	trust, err := ReadTrust(in.Trust, in.Stdin)
	if err != nil {
		return receipt.Verdict{}, err
	}
	r, err := ReadReceipt(in.Receipt, in.Stdin)
	if err != nil {
		return receipt.Verdict{}, err
	}
	m, secrets, err := in.read()
	if err != nil {
		return receipt.Verdict{}, err
	}
	// The entry is not proved yet. It only picks a secret from those in hand.
	if e, err := entry.Parse(r.Entry); err == nil && e.Message != nil && e.Message.Keyed != nil {
		secret, found, err := secrets.ByID(e.Message.Keyed.Secret)
		if err != nil {
			return receipt.Verdict{}, err
		}
		if found {
			m.Secrets = []entry.Secret{secret}
		}
	}
	return receipt.Verify(m, r, trust), nil
}

// ReadMessage reads the message for a lookup, with each secret that could have
// concealed it.
func (in Inputs) ReadMessage() (receipt.Message, error) {
	if err := in.checkStdin(); err != nil {
		return receipt.Message{}, err
	}
	m, secrets, err := in.read()
	if err != nil {
		return m, err
	}
	on := m.Topic
	if signed, err := pki.PeekMessage(m.Body, m.Signature); err == nil && on == "" {
		on = signed.Topic
	}
	m.Secrets, err = secrets.For(on)
	return m, err
}

func (in Inputs) checkStdin() error {
	readers := 0
	for _, path := range []string{in.Message, in.Signature, in.Receipt, in.Trust} {
		if path == "-" {
			readers++
		}
	}
	if readers > 1 {
		return errors.New("only one input can be -, the standard input")
	}
	return nil
}

func (in Inputs) read() (m receipt.Message, secrets *privacy.Secrets, err error) {
	if in.Topic != "" {
		if m.Topic, err = topic.Canonical(in.Topic); err != nil {
			return m, nil, fmt.Errorf("--topic: %w", err)
		}
	}
	if m.Body, m.Digest, err = readBody(in.Message, in.Stdin); err != nil {
		return m, nil, err
	}
	if in.Signature != "" {
		if m.Digest != nil {
			return m, nil, errors.New("a signature cannot be checked against a digest; give the message's file")
		}
		if m.Signature, err = readSignature(in.Signature, in.Stdin); err != nil {
			return m, nil, err
		}
	}
	secrets, err = privacy.Load(in.Secrets...)
	return m, secrets, err
}

func readBody(arg string, stdin io.Reader) (body []byte, digest *[32]byte, err error) {
	digits, isDigest := strings.CutPrefix(strings.ToLower(arg), digestPrefix)
	if !isDigest {
		body, err = readFile(arg, stdin, MaxMessage)
		return body, nil, err
	}
	sum, err := hex.DecodeString(strings.TrimSpace(digits))
	if err != nil || len(sum) != 32 {
		return nil, nil, fmt.Errorf("%.80q is not a digest, which is sha256: and 64 hexadecimal digits", arg)
	}
	return nil, new([32]byte(sum)), nil
}

// readSignature forgives what an editor adds. Unlike a body, a detached signature
// is not hashed as a file.
func readSignature(path string, stdin io.Reader) (string, error) {
	return parseFile(path, stdin, 4*pki.MaxToken, func(data []byte) (string, error) {
		text, err := textfile.Clean(data)
		signature := strings.TrimSpace(string(text))
		if err == nil && signature == "" {
			err = errors.New("the signature is empty")
		}
		return signature, err
	})
}

// ReadReceipt reads a receipt from a file, or from stdin if path is "-".
func ReadReceipt(path string, stdin io.Reader) (*receipt.Receipt, error) {
	return parseFile(path, stdin, receipt.MaxFileSize, receipt.Parse)
}

// ReadTrust reads a trust file, from stdin if path is "-".
func ReadTrust(path string, stdin io.Reader) (*receipt.Trust, error) {
	if path == "" {
		return nil, errors.New("no trust file: give --trust FILE or set FOIL_TRUST")
	}
	return parseFile(path, stdin, receipt.MaxFileSize, receipt.ParseTrust)
}

func parseFile[T any](path string, stdin io.Reader, limit int64, parse func([]byte) (T, error)) (parsed T, _ error) {
	data, err := readFile(path, stdin, limit)
	if err != nil {
		return parsed, err
	}
	if parsed, err = parse(data); err != nil {
		return parsed, fmt.Errorf("%s: %w", nameOf(path), err)
	}
	return parsed, nil
}

func readFile(path string, stdin io.Reader, limit int64) ([]byte, error) {
	if path != "-" {
		return textfile.ReadRaw(path, limit)
	}
	data, err := textfile.ReadAll(stdin, limit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", nameOf(path), err)
	}
	return data, nil
}

func nameOf(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}
