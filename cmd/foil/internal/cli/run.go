// Package cli is the command line of foil: flags, wiring and output.
//
// Results go to stdout, and talk and progress to stderr. docs/cli.md has the
// conventions that every command keeps.
package cli

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki"
)

const description = `Counterfoil is an audit ledger for organisations that exchange messages through a broker. To see it work, run "foil demo".

Exit status: 0 yes, 1 no (not verified, not found, refused), 2 bad usage or unreadable input, 3 no answer.`

// Run carries out one command line and returns its exit status.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	var commands root
	helped := false
	parser, err := newParser(&commands, kong.Writers(stdout, stderr), kong.Exit(func(int) { helped = true }))
	if err != nil {
		fmt.Fprintln(stderr, "foil:", err)
		return statusUsage
	}
	if asksForCompletions(args) {
		return complete(parser.Model.Node, args, stdout)
	}
	parsed, err := parser.Parse(prepare(args))
	if helped {
		return statusYes
	}
	a := newApp(commands.Globals, stdin, stdout, stderr)
	defer a.close()
	if err != nil {
		return a.finish(usageError(err))
	}
	return a.finish(parsed.Run(a))
}

func newParser(commands *root, options ...kong.Option) (*kong.Kong, error) {
	return kong.New(commands, append(options,
		kong.Name("foil"),
		kong.Description(description),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true, FlagsLast: true, WrapUpperBound: 100}),
		kong.ValueFormatter(describeValue),
		kong.KindMapper(reflect.String, mapper("string", func(s string) (string, error) { return s, nil })),
		kong.NamedMapper("nonempty", mapper("string", nonEmpty)),
		kong.TypeMapper(reflect.TypeFor[pki.KeyID](), mapper("key id", pki.ParseKeyID)),
		kong.TypeMapper(reflect.TypeFor[time.Time](), mapper("time", textfile.ParseTime)),
		kong.TypeMapper(reflect.TypeFor[time.Duration](), mapper("duration", textfile.ParseDuration)),
		kong.TypeMapper(reflect.TypeFor[byteSize](), mapper("size", parseSize)),
	)...)
}

// describeValue adds to a flag's help its default and its variable.
func describeValue(v *kong.Value) string {
	if v.Default != "" {
		return kong.DefaultHelpValueFormatter(v) + " The default is " + v.Default + "."
	}
	return kong.DefaultHelpValueFormatter(v)
}

// notAFlag hides a leading hyphen from the parser. No real argument can hold it.
const notAFlag = "\x00"

// prepare rewrites what the parser would misread: a request for help, and the
// one key id in 64 that begins with a hyphen.
func prepare(args []string) []string {
	switch {
	case len(args) == 0:
		return []string{"--help"}
	case args[0] == "--version":
		return append([]string{"version"}, args[1:]...)
	case args[0] == "help":
		return append(prepare(args[1:]), "--help")
	}
	prepared := make([]string, len(args))
	for i, arg := range args {
		if _, err := pki.ParseKeyID(arg); err == nil && arg[0] == '-' {
			arg = notAFlag + arg
		}
		prepared[i] = arg
	}
	return prepared
}

// mapper reads arguments with parse. Unlike the parser's own mappers, it passes
// on file names that are not UTF-8 unchanged.
func mapper[T any](what string, parse func(string) (T, error)) kong.MapperFunc {
	return func(ctx *kong.DecodeContext, target reflect.Value) error {
		token, err := ctx.Scan.PopValue(what)
		if err != nil {
			return err
		}
		value, err := parse(strings.TrimPrefix(fmt.Sprint(token.Value), notAFlag))
		if err == nil {
			target.Set(reflect.ValueOf(value).Convert(target.Type()))
		}
		return err
	}
}

// nonEmpty is for flags that ask for a check, which a script's unset variable
// must not turn off.
func nonEmpty(s string) (string, error) {
	if s == "" {
		return "", errors.New("the value is empty")
	}
	return s, nil
}

// usageError points to the help of the command that was being typed.
func usageError(err error) error {
	command := "foil"
	if parse, ok := errors.AsType[*kong.ParseError](err); ok && parse.Context != nil {
		for _, step := range parse.Context.Path {
			if step.Command != nil {
				command += " " + step.Command.Name
			}
		}
	}
	return fmt.Errorf("%s\nsee: %s --help", strings.ReplaceAll(err.Error(), notAFlag, ""), command)
}
