package cli

import (
	"crypto/sha256"
	"fmt"

	"github.com/counterfoil/counterfoil/cmd/internal/offline"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// maxPayload is the largest payload whose signed message can be read back.
const maxPayload = offline.MaxMessage/4*3 - 2*pki.MaxHeader

type signCmd struct {
	Topic     string    `required:"" placeholder:"TOPIC" help:"Where the message will be published."`
	Detached  bool      `help:"Print only the signature, to be sent beside the unchanged payload."`
	Alg       string    `placeholder:"ALG" help:"For an RSA key: PS256 (the default), PS384, PS512 or RS256."`
	RunID     pki.RunID `name:"run" placeholder:"ID" help:"Continue this run (--json shows it) instead of starting one."`
	Seq       uint64    `default:"1" placeholder:"N" help:"The message's number in its run."`
	Agreement uint64    `placeholder:"ID" help:"The agreement or contract that lets you publish on another member's topic."`
	File      string    `arg:"" help:"The payload, or - for the standard input."`
}

func (*signCmd) Help() string {
	return `Needs only a key. The message is printed with no final newline unless on a terminal, because its exact bytes are what the ledger will know it by.

Example:

	foil sign --topic factory/press-7/temperature --key press-7.key reading.json > reading.jws`
}

func (c *signCmd) Run(a *app) error {
	onTopic, err := topic.Canonical(c.Topic)
	if err != nil {
		return fmt.Errorf("--topic: %w", err)
	}
	signer, err := a.signer()
	if err == nil && c.Alg != "" {
		signer, err = signer.WithAlgorithm(c.Alg)
	}
	if err != nil {
		return err
	}
	payload, err := a.read(c.File, maxPayload)
	if err != nil {
		return err
	}
	header := pki.MessageHeader{Topic: onTopic, Run: c.RunID, Seq: c.Seq, Agreement: c.Agreement}
	if header.Run == (pki.RunID{}) {
		header.Run = pki.NewRunID()
	}
	signed, err := c.sign(signer, header, payload)
	if err != nil {
		return err
	}
	if a.JSON {
		name, body := "message", signed
		if c.Detached {
			name, body = "signature", payload
		}
		return a.printJSON(map[string]any{
			name: string(signed), "digest": digestText(sha256.Sum256(body)),
			"key": signer.ID(), "topic": onTopic, "run": header.Run, "seq": header.Seq,
		})
	}
	if a.stdout.isTerminal() {
		signed = append(signed, '\n')
	}
	_, err = a.stdout.Write(signed)
	return err
}

func (c *signCmd) sign(s *pki.Signer, header pki.MessageHeader, payload []byte) ([]byte, error) {
	if !c.Detached {
		return s.SignMessage(header, payload)
	}
	signature, err := s.SignDetached(header, payload)
	return []byte(signature), err
}

// digestText writes a digest as receipt and verify take it.
func digestText(sum [32]byte) string { return fmt.Sprintf("sha256:%x", sum) }
