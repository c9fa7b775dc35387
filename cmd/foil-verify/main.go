// Foil-verify checks a message against its receipt, with no network and no clock.
// It does what `foil verify --receipt` does, in a program small enough to audit
// and to archive beside the receipts. It also checks bundles of evidence and the
// evidence of forks.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
)

const usage = `Usage: foil-verify --receipt FILE [flags] FILE|sha256:HEX
       foil-verify [flags] BUNDLE|FORK-FILE

Verifies a message against its receipt, a folder that "foil export" wrote, or the
evidence of a fork. It works offline. Any one FILE may be -.

Flags:
  --receipt FILE     The message's receipt: JSON or a tlog-proof.
  --trust FILE       The ledger's trust file ($FOIL_TRUST).
  --topic TOPIC      Where the message arrived; it must have been logged there.
  --signature FILE   The detached signature that came with the message.
  --secret PATH      A secret or a keyring, for keyed entries; repeatable ($FOIL_SECRET).
  --require-signed   Answer no for a message that is logged but unsigned.
  --require-complete Answer no for a bundle whose completeness is not proved.
  --json             Print the verdict as JSON.

Exit status: 0 verified, logged but unsigned, or fork proved; 1 not verified;
2 bad usage or unreadable input.

Example:
  foil-verify --trust trust.json --receipt reading.receipt reading.jws
  foil-verify --trust trust.json march-evidence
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
	in, err := parseArgs(args, getenv)
	refuse := func(err error, hint string) int {
		fmt.Fprintf(stderr, "foil-verify: %s%s\n", offline.Printable(err.Error()), hint)
		if in.json {
			// The status tells of the failure even if this cannot be printed.
			_ = json.NewEncoder(stdout).Encode(map[string]string{"code": "bad-input", "error": offline.Printable(err.Error())})
		}
		return exitUsage
	}
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(stdout, usage)
		return exitYes
	}
	if err != nil {
		return refuse(err, "; see foil-verify --help")
	}
	in.Stdin = stdin
	if in.isEvidence() {
		finding, err := in.VerifyEvidence()
		if err == nil {
			err = finding.Print(stdout, in.json)
		}
		switch {
		case err != nil:
			return refuse(err, "")
		case !finding.OK():
			return exitNo
		case in.requireComplete && (finding.Bundle == nil || !finding.Bundle.Complete):
			fmt.Fprintln(stderr, "foil-verify: completeness is not proved, and --require-complete asks for that")
			return exitNo
		}
		return exitYes
	}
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
	requireSigned, requireComplete, json bool
	// receiptGiven is set even by an empty --receipt. A script's unset variable must
	// not let the sender of a message pass off a fork's evidence as verified.
	receiptGiven bool
}

// isEvidence reports whether nothing on the command line speaks of a message.
func (in arguments) isEvidence() bool {
	return !in.receiptGiven && !in.requireSigned && in.Topic+in.Signature == ""
}

func (in *arguments) flags(getenv func(string) string) *flag.FlagSet {
	flags := flag.NewFlagSet("foil-verify", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&in.Receipt, "receipt", "", "")
	flags.StringVar(&in.Trust, "trust", getenv("FOIL_TRUST"), "")
	flags.StringVar(&in.Topic, "topic", "", "")
	flags.StringVar(&in.Signature, "signature", "", "")
	flags.BoolVar(&in.requireSigned, "require-signed", false, "")
	flags.BoolVar(&in.requireComplete, "require-complete", false, "")
	flags.BoolVar(&in.json, "json", false, "")
	flags.Func("secret", "", func(path string) error {
		in.Secrets = append(in.Secrets, path)
		return nil
	})
	return flags
}

func parseArgs(args []string, getenv func(string) string) (arguments, error) {
	var in arguments
	flags := in.flags(getenv)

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
	flags.Visit(func(f *flag.Flag) { in.receiptGiven = in.receiptGiven || f.Name == "receipt" })
	if in.requireComplete && !in.isEvidence() {
		return in, errors.New("--require-complete is for a bundle, not for a message")
	}
	if path := getenv("FOIL_SECRET"); path != "" && in.Secrets == nil {
		in.Secrets = []string{path}
	}
	return in, nil
}
