// Foil-verify checks a message against its receipt, with no network and no clock.
// It does what `foil verify --receipt` does, in a program small enough to audit
// and to archive beside the receipts.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
)

const usage = `Usage: foil-verify --receipt FILE [flags] FILE|sha256:HEX

Verifies a message against its receipt, offline. Any one FILE may be -.

Flags:
  --receipt FILE     The message's receipt: JSON or a tlog-proof.
  --trust FILE       The ledger's trust file ($FOIL_TRUST).
  --topic TOPIC      Where the message arrived; it must have been logged there.
  --signature FILE   The detached signature that came with the message.
  --secret PATH      A secret or a keyring, for keyed entries; repeatable ($FOIL_SECRET).
  --require-signed   Answer no for a message that is logged but unsigned.
  --json             Print the verdict as JSON.

Exit status: 0 verified, or logged but unsigned; 1 not verified; 2 bad usage or
unreadable input.

Example:
  foil-verify --trust trust.json --receipt reading.receipt reading.jws
`

const (
	exitYes = iota
	exitNo
	exitUsage
)

func main() {
	os.Exit(run(os.Args[1:], os.Getenv, os.Stdin, os.Stdout, os.Stderr))
}

func run(args []string, getenv func(string) string, stdin io.Reader, stdout, stderr io.Writer) int {
	refuse := func(err error, hint string) int {
		fmt.Fprintf(stderr, "foil-verify: %s%s\n", offline.Printable(err.Error()), hint)
		return exitUsage
	}
	in, err := parseArgs(args, getenv)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(stdout, usage)
		return exitYes
	}
	if err != nil {
		return refuse(err, "; see foil-verify --help")
	}
	in.Stdin = stdin
	verdict, err := in.Verify()
	if err == nil {
		err = offline.Print(stdout, verdict, in.json)
	}
	if err != nil {
		return refuse(err, "")
	}
	if !verdict.OK() {
		return exitNo
	}
	if in.requireSigned && verdict.Code != receipt.Verified {
		fmt.Fprintln(stderr, "foil-verify: no signature was verified, and --require-signed asks for one")
		return exitNo
	}
	return exitYes
}

type arguments struct {
	offline.Inputs
	requireSigned, json bool
}

func parseArgs(args []string, getenv func(string) string) (arguments, error) {
	var in arguments
	flags := flag.NewFlagSet("foil-verify", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&in.Receipt, "receipt", "", "")
	flags.StringVar(&in.Trust, "trust", getenv("FOIL_TRUST"), "")
	flags.StringVar(&in.Topic, "topic", "", "")
	flags.StringVar(&in.Signature, "signature", "", "")
	flags.BoolVar(&in.requireSigned, "require-signed", false, "")
	flags.BoolVar(&in.json, "json", false, "")
	flags.Func("secret", "", func(path string) error {
		in.Secrets = append(in.Secrets, path)
		return nil
	})

	// Package flag stops at the first operand, and foil takes flags after it too.
	var operands []string
	for {
		if err := flags.Parse(args); err != nil {
			return in, err
		}
		if flags.NArg() == 0 {
			break
		}
		operands, args = append(operands, flags.Arg(0)), flags.Args()[1:]
	}
	if len(operands) != 1 {
		return in, fmt.Errorf("name one message, not %d", len(operands))
	}
	in.Message = operands[0]
	if path := getenv("FOIL_SECRET"); path != "" && in.Secrets == nil {
		in.Secrets = []string{path}
	}
	return in, nil
}
