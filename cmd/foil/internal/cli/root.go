package cli

// root is the whole command line. A command has a method Run(*app) error, and a
// method Help() string that ends in an example.
type root struct {
	Globals globals `embed:"" group:"Flags for every command:"`

	Version versionCmd `cmd:"" help:"Print the version of this program."`
}
