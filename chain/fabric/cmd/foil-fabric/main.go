// Foil-fabric anchors a Counterfoil ledger in Hyperledger Fabric, and verifies
// receipts against those anchors. It keeps the conventions of foil.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/alecthomas/kong"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/fabric/chaincode/witness"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/bridge"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/sdk"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

const description = `Anchors a Counterfoil ledger in Hyperledger Fabric, where its validators cannot rewrite it.

Exit status: 0 yes, 1 no (a fork, not anchored, refused), 2 bad usage or unreadable input, 3 no answer.`

const (
	statusYes = iota
	statusNo
	statusUsage
	statusNoAnswer
)

// errNo ends a command that has already printed its "no".
var errNo = errors.New("no")

type root struct {
	Settings settings `embed:""`

	Init   initCommand   `cmd:"" help:"Give the chaincode the trust file."`
	Run    runCommand    `cmd:"" help:"Anchor checkpoints and mirror agreements."`
	Verify verifyCommand `cmd:"" help:"Check that the ledger extends every anchor, and find the one that covers a receipt."`
	Report reportCommand `cmd:"" help:"Put the evidence of a fork on Fabric."`
}

// An app is what a command needs from the world outside.
type app struct {
	settings
	ctx     context.Context
	stdin   io.Reader
	stdout  io.Writer
	log     *slog.Logger
	printed bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	var commands root
	helped := false
	parser := kong.Must(&commands, kong.Name("foil-fabric"), kong.Description(description),
		kong.Writers(stdout, stderr), kong.Exit(func(int) { helped = true }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, FlagsLast: true, WrapUpperBound: 100}),
		kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(readDuration)))
	if len(args) == 0 || args[0] == "help" {
		args = append(args[min(len(args), 1):], "--help")
	}
	parsed, err := parser.Parse(args)
	if helped {
		return statusYes
	}
	a := &app{settings: commands.Settings, ctx: ctx, stdin: stdin, stdout: stdout}
	if err != nil {
		err = fmt.Errorf("%w\nsee: foil-fabric --help", err)
	} else {
		a.log = a.logger(stderr)
		err = parsed.Run(a)
	}
	if err != nil && !errors.Is(err, errNo) {
		prefix := "foil-fabric: "
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(stderr, prefix+printable(line))
			prefix = "  "
		}
		if a.JSON && !a.printed {
			_ = a.print(map[string]string{"code": codeOf(err), "error": err.Error()})
		}
	}
	return statusOf(err)
}

func readDuration(ctx *kong.DecodeContext, target reflect.Value) error {
	var text string
	if err := ctx.Scan.PopValueInto("duration", &text); err != nil {
		return err
	}
	d, err := textfile.ParseDuration(text)
	target.SetInt(int64(d))
	return err
}

func (a *app) logger(stderr io.Writer) *slog.Logger {
	options := new(slog.HandlerOptions)
	if a.Verbose {
		options.Level = slog.LevelDebug
	}
	log := slog.New(slog.NewTextHandler(stderr, options))
	if a.JSON {
		log = slog.New(slog.NewJSONHandler(stderr, options))
	}
	if a.Verbose {
		slog.SetDefault(log) // where the SDK's warnings go
	}
	return log
}

func statusOf(err error) int {
	_, refused := errors.AsType[*witness.Refusal](err)
	is := func(targets ...error) bool {
		for _, target := range targets {
			if errors.Is(err, target) {
				return true
			}
		}
		return false
	}
	switch {
	case err == nil:
		return statusYes
	case refused, is(errNo, bridge.ErrFork, bridge.ErrRollback, bridge.ErrFalseAnchor, bridge.ErrNotInitialised, bridge.ErrAnotherLedger, api.ErrDenied):
		return statusNo
	case is(sdk.ErrUnavailable, sdk.ErrConflict, api.ErrUnavailable, context.Canceled, context.DeadlineExceeded):
		return statusNoAnswer
	}
	return statusUsage
}

func codeOf(err error) string {
	if refusal, ok := errors.AsType[*witness.Refusal](err); ok {
		return string(refusal.Code)
	}
	return [...]string{statusNo: "failed", statusUsage: "bad-input", statusNoAnswer: "no-answer"}[statusOf(err)]
}

// print writes a result as JSON, or else the lines.
func (a *app) print(result any, lines ...string) (err error) {
	var text []byte
	for _, line := range lines {
		text = append(text, printable(line)+"\n"...)
	}
	if a.JSON {
		if text, err = strictjson.MarshalIndent(result); err != nil {
			return err
		}
	}
	a.printed = true
	_, err = a.stdout.Write(text)
	return err
}

// printable keeps what a peer or a node says from steering the terminal.
func printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}
