package cli

import (
	"bytes"
	"io"
	"reflect"
	"regexp"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The parser has no completion of its own. Cobra's scripts are the best kept, so
// the command model is mirrored in Cobra, which does nothing else here. A script
// asks the program at each Tab, and so stays true when foil is upgraded.

type completionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"One of: ${enum}."`
}

func (*completionCmd) Help() string {
	return `Completes commands, flags, their values and files. Put one of these lines in the shell's start-up file. Bash also needs the package bash-completion, and zsh needs compinit to have run.

Examples:

  source <(foil completion bash)
  source <(foil completion zsh)
  foil completion fish | source`
}

func (c *completionCmd) Run(a *app) (err error) {
	var script bytes.Buffer
	switch foil := (&cobra.Command{Use: "foil"}); c.Shell {
	case "bash":
		err = foil.GenBashCompletionV2(&script, true)
	case "zsh":
		err = foil.GenZshCompletion(&script)
	case "fish":
		err = foil.GenFishCompletion(&script, true)
	}
	if err != nil {
		return err
	}
	return a.printDocument(c.Shell, script.Bytes())
}

// asksForCompletions reports whether a completion script is calling.
func asksForCompletions(args []string) bool {
	return len(args) > 0 && (args[0] == cobra.ShellCompRequestCmd || args[0] == cobra.ShellCompNoDescRequestCmd)
}

// complete answers a completion script. It reads no file and asks no node.
func complete(model *kong.Node, args []string, stdout io.Writer) int {
	foil := mirror(model)
	foil.CompletionOptions.DisableDefaultCmd = true
	foil.SetArgs(args)
	foil.SetOut(stdout)
	foil.SetErr(io.Discard)
	if foil.Execute() != nil {
		return statusUsage
	}
	return statusYes
}

func mirror(node *kong.Node) *cobra.Command {
	command := &cobra.Command{Use: node.Name, Short: node.Help, Aliases: node.Aliases, Hidden: node.Hidden, Run: func(*cobra.Command, []string) {}}
	for _, child := range node.Children {
		command.AddCommand(mirror(child))
	}
	mirrorFlags(command, command.PersistentFlags(), node.Flags)
	if node.DefaultCmd != nil {
		mirrorFlags(command, command.Flags(), node.DefaultCmd.Flags)
	}
	command.ValidArgsFunction = func(_ *cobra.Command, before []string, typed string) ([]string, cobra.ShellCompDirective) {
		for i, p := range node.Positional {
			if i == len(before) || i < len(before) && p.IsCumulative() {
				return suggest(p, typed)
			}
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return command
}

func mirrorFlags(command *cobra.Command, set *pflag.FlagSet, flags []*kong.Flag) {
	for _, f := range flags {
		short := ""
		if f.Short != 0 {
			short = string(f.Short)
		}
		switch {
		case f.Hidden:
		case f.IsBool():
			set.BoolP(f.Name, short, false, f.Help)
			if f.Tag.Negatable != "" {
				set.Bool("no-"+f.Name, false, "The opposite of --"+f.Name+".")
			}
		default:
			if f.IsCumulative() {
				set.StringArrayP(f.Name, short, nil, f.Help)
			} else {
				set.StringP(f.Name, short, "", f.Help)
			}
			// It fails only for a flag that is missing or has a function already.
			_ = command.RegisterFlagCompletionFunc(f.Name, func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
				return suggest(f.Value, typed)
			})
		}
	}
}

// An argument has no placeholder, so its name and help tell whether it is a file.
var speaksOfFile = regexp.MustCompile(`(?i)\b(files?|path|cards?|private key|standard input|rules|definitions)\b`)

// suggest gives the words that a value may be, or leaves files to the shell. The
// tag complete lists the words of a value that is not checked as an enum.
func suggest(v *kong.Value, typed string) (words []string, _ cobra.ShellCompDirective) {
	for word := range strings.SplitSeq(v.Enum+v.Tag.Get("complete"), ",") {
		if word != "" && strings.HasPrefix(word, typed) {
			words = append(words, word)
		}
	}
	kind := v.Target.Type()
	if v.IsSlice() {
		kind = kind.Elem()
	}
	switch {
	case v.Flag == nil && v.Enum == "" && kind.Kind() == reflect.String && speaksOfFile.MatchString(v.Name+" "+v.Help):
		return words, cobra.ShellCompDirectiveDefault
	case v.Flag == nil:
	case v.Flag.PlaceHolder == "DIR":
		return nil, cobra.ShellCompDirectiveFilterDirs
	case strings.HasSuffix(v.Flag.PlaceHolder, "FILE"), v.Flag.PlaceHolder == "PATH":
		return nil, cobra.ShellCompDirectiveDefault
	}
	return words, cobra.ShellCompDirectiveNoFileComp
}
