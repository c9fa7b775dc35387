package cli

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// publishFlags are what publish and gateway share.
type publishFlags struct {
	Broker   messagingFlags `embed:""`
	Detached bool           `help:"Put the signature in a header and leave the body as it is. Needs AMQP or MQTT 5."`
	Log      bool           `help:"Also log each message on the ledger, so that no tap is needed."`
	Keyring  string         `placeholder:"DIR" help:"With --log, a keyring whose rules conceal digests and topic levels."`
}

func (f publishFlags) read(a *app) (config tap.PublisherConfig, err error) {
	config = tap.PublisherConfig{Detached: f.Detached, Logger: a.messagingLog()}
	if config.Broker, err = f.Broker.broker(a); err != nil {
		return config, err
	}
	if f.Keyring != "" {
		if config.Keyring, err = privacy.Open(f.Keyring); err != nil {
			return config, err
		}
	}
	if f.Log {
		if config.Ledger, err = a.client(); err != nil {
			return config, err
		}
	}
	config.Signer, err = a.signer()
	return config, err
}

type publishCmd struct {
	Files     []string      `arg:"" name:"file" help:"Payloads, or - for the standard input."`
	Topic     string        `required:"" placeholder:"TOPIC" help:"Where to publish, such as factory/press/7."`
	Lines     bool          `help:"Publish each line, less its line end, as it arrives."`
	Timeout   time.Duration `default:"30s" placeholder:"DURATION" help:"How long to wait for the broker, and then for the ledger."`
	Agreement uint64        `placeholder:"ID" help:"The agreement or contract that lets you publish on another member's topic."`
	Seal      *string       `placeholder:"POLICY" help:"Encrypt each payload for those in --group whose attributes satisfy this, or for all of them if it is empty."`
	Group     string        `placeholder:"NAME" help:"With --seal, a group that your member's authority serves."`
	Flags     publishFlags  `embed:""`
}

func (*publishCmd) Help() string {
	return `Each payload is signed with --key, and a line is printed once the broker has confirmed it. Only --log and --seal need the ledger.

Examples:

  foil publish --amqp amqp://localhost --key press.key --topic factory/press/7 reading.json
  tail -f readings.log | foil publish --mqtt mqtt://localhost --topic factory/press/7 --lines -
  foil publish --amqp amqp://localhost --topic factory/press/7 --group partners --seal 'member:recycler' reading.json`
}

const (
	// maxPublished is the largest message of any RabbitMQ.
	maxPublished = 128 << 20
	// Lines that are at hand share one wait, up to this many or this size.
	publishLines = 1000
	publishBytes = 4 << 20
)

func (c *publishCmd) Run(a *app) error {
	if _, err := topic.Canonical(c.Topic); err != nil {
		return fmt.Errorf("--topic: %w", err)
	}
	if (c.Seal == nil) != (c.Group == "") {
		return errors.New("--seal POLICY and --group NAME go together; `foil authority run` says who is in each group")
	}
	// A mistyped name should be found before anything has gone out.
	for _, path := range c.Files {
		if path == "-" {
			continue
		}
		if _, err := os.Stat(path); err != nil {
			return inFile(path, errors.Unwrap(err))
		}
	}
	config, err := c.Flags.read(a)
	if err != nil {
		return err
	}
	config.Timeout, config.Agreement = c.Timeout, c.Agreement
	if c.Seal != nil {
		config.Seal = &tap.SealConfig{Group: c.Group, Policy: *c.Seal}
		if config.Seal.Ledger, err = a.client(); err != nil {
			return err
		}
	}
	// Signals are left alone: Ctrl-C must also end a wait for input.
	p, err := tap.NewPublisher(context.Background(), config)
	if err != nil {
		return tapStatus(err)
	}
	defer p.Close()
	publish := func(payloads ...[]byte) error {
		sent, err := p.PublishAll(context.Background(), c.Topic, payloads...)
		for _, s := range sent {
			if printErr := printSent(a, s); err == nil {
				err = printErr
			}
		}
		if errors.Is(err, authority.ErrPaused) {
			return withStatus(statusNoAnswer, err)
		}
		return tapStatus(err)
	}
	for _, path := range c.Files {
		if err := c.publishFile(a, path, publish); err != nil {
			return inFile(path, err)
		}
	}
	return nil
}

func (c *publishCmd) publishFile(a *app, path string, publish func(...[]byte) error) error {
	in := a.stdin
	if err := a.takeStdin(path); err != nil {
		return err
	}
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return errors.Unwrap(err)
		}
		defer f.Close()
		in = f
	}
	if c.Lines {
		return publishEachLine(in, publish)
	}
	payload, err := textfile.ReadAll(in, maxPublished)
	if err != nil {
		return err
	}
	return publish(payload)
}

// publishEachLine sends what it has whenever the input has no whole line ready.
func publishEachLine(in io.Reader, publish func(...[]byte) error) error {
	var pending [][]byte
	size, more := 0, false
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, 256<<10), maxPublished)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		used, line, err := bufio.ScanLines(data, atEOF)
		more = bytes.IndexByte(data[used:], '\n') >= 0
		return used, line, err
	})
	number := 0
	for lines.Scan() {
		line := lines.Bytes()
		if number++; number == 1 && (bytes.HasPrefix(line, []byte{0xff, 0xfe}) || bytes.HasPrefix(line, []byte{0xfe, 0xff})) {
			return errors.New("the text is UTF-16, whose lines cannot be split without changing their bytes; save it as UTF-8, or publish it whole")
		}
		pending, size = append(pending, bytes.Clone(line)), size+len(line)
		if !more || len(pending) == publishLines || size >= publishBytes {
			if err := publish(pending...); err != nil {
				return err
			}
			pending, size = nil, 0
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d MiB", number+1, maxPublished>>20)
	}
	return lines.Err()
}

func printSent(a *app, s *tap.Sent) error {
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256(s.Body))
	switch {
	case a.JSON:
		return a.printJSONLine(struct {
			*tap.Sent
			Digest string `json:"digest"`
		}{s, digest})
	case !s.Confirmed:
		a.printf("unconfirmed %s seq %d %s", s.Topic, s.Seq, digest)
	case s.Index != 0:
		a.printf("published %s seq %d %s entry %d", s.Topic, s.Seq, digest, s.Index)
	default:
		a.printf("published %s seq %d %s", s.Topic, s.Seq, digest)
	}
	return nil
}
