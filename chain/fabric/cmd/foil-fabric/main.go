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
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/alecthomas/kong"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/bridge"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/sdk"
	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/receipt"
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

	Init    initCommand    `cmd:"" help:"Give the chaincode the trust file."`
	Run     runCommand     `cmd:"" help:"Anchor checkpoints and mirror agreements."`
	Verify  verifyCommand  `cmd:"" help:"Check that the ledger extends every anchor, and find the one that covers a receipt."`
	Report  reportCommand  `cmd:"" help:"Put the evidence of a fork on Fabric."`
	Version versionCommand `cmd:"" help:"Print the version."`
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
	parser := newParser(&commands, kong.Writers(stdout, stderr), kong.Exit(func(int) { helped = true }))
	switch {
	case len(args) == 0 || args[0] == "help":
		args = slices.Concat(args[min(len(args), 1):], []string{"--help"})
	case args[0] == "--version":
		args = slices.Concat([]string{"version"}, args[1:])
	}
	parsed, err := parser.Parse(args)
	if helped {
		return statusYes
	}
	a := &app{settings: commands.Settings, ctx: ctx, stdin: stdin, stdout: stdout}
	if err != nil {
		err = usageError(err)
	} else {
		a.log = a.logger(stderr)
		err = parsed.Run(a)
	}
	code, status := causeOf(err)
	if err != nil && !errors.Is(err, errNo) {
		prefix := "foil-fabric: "
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(stderr, prefix+printable(line))
			prefix = "  "
		}
		if a.JSON && !a.printed {
			_ = a.print(map[string]string{"code": code, "error": printable(err.Error())})
		}
	}
	return status
}

func newParser(commands *root, options ...kong.Option) *kong.Kong {
	return kong.Must(commands, append(options, kong.Name("foil-fabric"), kong.Description(description),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, FlagsLast: true, WrapUpperBound: 100}),
		kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(readDuration)))...)
}

// usageError points to the help of the command that was being typed.
func usageError(err error) error {
	command := "foil-fabric"
	if parse, ok := errors.AsType[*kong.ParseError](err); ok && parse.Context != nil && parse.Context.Selected() != nil {
		command += " " + parse.Context.Selected().Name
	}
	return fmt.Errorf("%w\nsee: %s --help", err, command)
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

// causes gives errors the code that a script can test, and their exit status. The
// first that matches counts.
var causes = []struct {
	err    error
	code   string
	status int
}{
	{errNo, "failed", statusNo},
	{bridge.ErrFork, string(bridge.Forked), statusNo},
	{bridge.ErrRollback, string(bridge.RolledBack), statusNo},
	{bridge.ErrFalseAnchor, string(bridge.FalseAnchor), statusNo},
	{bridge.ErrNotInitialised, string(witness.NotInitialised), statusNo},
	{bridge.ErrAnotherLedger, string(receipt.AnotherLedger), statusNo},
	{api.ErrDenied, "denied", statusNo},
	{sdk.ErrUnavailable, "no-answer", statusNoAnswer},
	{sdk.ErrConflict, "no-answer", statusNoAnswer},
	{api.ErrUnavailable, "no-answer", statusNoAnswer},
	{context.Canceled, "no-answer", statusNoAnswer},
	{context.DeadlineExceeded, "no-answer", statusNoAnswer},
}

func causeOf(err error) (code string, status int) {
	if err == nil {
		return "", statusYes
	}
	if refusal, ok := errors.AsType[*witness.Refusal](err); ok {
		return string(refusal.Code), statusNo
	}
	for _, c := range causes {
		if errors.Is(err, c.err) {
			return c.code, c.status
		}
	}
	return "bad-input", statusUsage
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

// ready announces a service in one line, as foil's do. That it cannot be printed is no
// reason to stop.
func (a *app) ready(ledger string) {
	line := []byte("ready: anchoring " + ledger)
	if a.JSON {
		line, _ = strictjson.Marshal(map[string]string{"status": "ready", "ledger": ledger})
	}
	_, _ = a.stdout.Write(append(line, '\n'))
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
