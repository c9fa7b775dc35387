package networks

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"

	"github.com/counterfoil/counterfoil/api/server"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/loopback"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/tomlfile"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// Config is a node's TOML file. A setting that the file leaves out keeps its
// value from [DefaultConfig], an unknown one is refused, and a relative path is
// relative to the file.
type Config struct {
	// Dir holds the node's private keys and its copy of the ledger.
	Dir string `toml:"dir"`
	// Trust is the trust file. The node refuses a Dir of any other ledger.
	Trust string `toml:"trust"`

	Peer      PeerConfig      `toml:"peer"`
	API       APIConfig       `toml:"api"`
	Limits    LimitsConfig    `toml:"limits"`
	Console   ConsoleConfig   `toml:"console"`
	Decisions DecisionsConfig `toml:"decisions"`
	Metrics   MetricsConfig   `toml:"metrics"`
	Consensus ConsensusConfig `toml:"consensus"`
	Log       LogConfig       `toml:"log"`

	// ResumeVoting is [chain.Config.ResumeVoting]. It is for one run, so no file can set it.
	ResumeVoting bool `toml:"-"`

	file *tomlfile.File
}

// PeerConfig is how the node meets other nodes. Those connections are always
// encrypted, and open only to the keys on the ledger.
type PeerConfig struct {
	// Listen is host:port. An empty host means every interface.
	Listen string `toml:"listen"`
	// Addresses maps a node's name to the host:port to use in place of the one
	// on the ledger.
	Addresses map[string]string `toml:"addresses"`
}

// APIConfig is the HTTP API's listener.
type APIConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Listen is host:port. Off loopback it needs Cert, or AllowPlainHTTP.
	Listen string `toml:"listen"`
	// Cert and Key are PEM files that turn TLS on. They are read again when
	// they change.
	Cert string `toml:"cert"`
	Key  string `toml:"key"`
	// ClientCA is a PEM file. If set, clients must show a certificate under it.
	ClientCA string `toml:"client_ca"`
	// AllowPlainHTTP is for a node behind a proxy that ends TLS.
	AllowPlainHTTP bool `toml:"allow_plain_http"`
}

// LimitsConfig is what each member may ask of this node. Zero means the API's default.
type LimitsConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	RequestsPerSecond float64 `toml:"requests_per_second"`
	// ClaimsPerSecond counts the messages and notices in batches.
	ClaimsPerSecond float64 `toml:"claims_per_second"`
	// Off lifts both limits.
	Off bool `toml:"off"`
}

// ConsoleConfig is the web console, which the API's listener serves.
type ConsoleConfig struct {
	Off bool `toml:"off"`
	// URL is the node's, as browsers reach it. Providers send them back there.
	URL string `toml:"url"`
	// OIDC lists the providers at which people may sign in, one for each member at most.
	OIDC []server.OpenIDProvider `toml:"oidc"`
}

// DecisionsConfig is the audit of the decisions that the node makes for other services.
type DecisionsConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Key is the file of a registered key, under which they are logged.
	Key string `toml:"key"`
}

// MetricsConfig is the listener for Prometheus, which asks for no token.
type MetricsConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Listen is host:port, or empty for none. Off loopback it takes the API's
	// TLS settings, unless AllowPlainHTTP is set.
	Listen         string `toml:"listen"`
	AllowPlainHTTP bool   `toml:"allow_plain_http"`
}

// ConsensusConfig tunes the engine. Zero means package chain's default.
type ConsensusConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// ProposeTimeout is how long to wait for a connected proposer's block.
	ProposeTimeout Duration `toml:"propose_timeout"`
	// VoteTimeout is how long to wait for the last votes of a round.
	VoteTimeout Duration `toml:"vote_timeout"`
	// KeepBlocks is how many recent blocks to keep. The log is never pruned.
	KeepBlocks int64 `toml:"keep_blocks"`
}

// LogConfig is the node's own diagnostic output.
type LogConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Level is debug, info, warn or error.
	Level string `toml:"level"`
	// Format is text or json.
	Format string `toml:"format"`
}

// A Duration is written with its unit, as "200ms" or "1.5s".
type Duration struct{ time.Duration }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = textfile.ParseDuration(string(text))
	return err
}

// DefaultConfig returns the settings of an empty file: nothing is open beyond loopback.
func DefaultConfig() *Config {
	return &Config{
		Dir:   ".",
		Trust: TrustFile,
		Peer:  PeerConfig{Listen: "127.0.0.1:26600"},
		API:   APIConfig{Listen: "127.0.0.1:26601"},
		Log:   LogConfig{Level: "info", Format: "text"},
	}
}

// LoadConfig reads and checks a node's file, and makes its paths absolute.
func LoadConfig(path string) (*Config, error) {
	c := DefaultConfig()
	var err error
	if c.file, err = tomlfile.Read(path, c); err != nil {
		return nil, err
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	base, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	paths := []*string{&c.Dir, &c.Trust, &c.API.Cert, &c.API.Key, &c.API.ClientCA, &c.Decisions.Key}
	for i := range c.Console.OIDC {
		paths = append(paths, &c.Console.OIDC[i].SecretFile, &c.Console.OIDC[i].CAFile)
	}
	for _, p := range paths {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = filepath.Join(base, *p)
		}
	}
	return c, nil
}

// check reports every mistake at once.
func (c *Config) check() error {
	var errs []error
	expect := func(ok bool, key, format string, args ...any) {
		if !ok {
			errs = append(errs, c.file.Errorf(key, format, args...))
		}
	}
	address := func(key, value string, needsHost bool) {
		err := checkAddress(value, needsHost)
		expect(err == nil, key, "%w", err)
	}
	expect(c.Dir != "", "dir", "must name the node's directory")
	expect(c.Trust != "", "trust", "must name the trust file")

	address("peer.listen", c.Peer.Listen, false)
	for _, name := range slices.Sorted(maps.Keys(c.Peer.Addresses)) {
		if err := topic.CheckMember(name); err != nil {
			expect(false, "peer.addresses", "a node's %w", err)
		} else {
			address("peer.addresses."+name, c.Peer.Addresses[name], true)
		}
	}

	tls := c.API.Cert != ""
	address("api.listen", c.API.Listen, false)
	expect(!tls || c.API.Key != "", "api.cert", "needs api.key beside it")
	expect(tls || c.API.Key == "", "api.key", "needs api.cert beside it")
	expect(tls || c.API.ClientCA == "", "api.client_ca", "needs api.cert and api.key")
	expect(tls || c.API.AllowPlainHTTP || !offLoopback(c.API.Listen), "api.listen",
		"%.80q is not loopback: set api.cert and api.key, or api.allow_plain_http behind a proxy that ends TLS", c.API.Listen)
	expect(c.API.Listen != c.Peer.Listen, "api.listen", "is the same as peer.listen")
	expect(len(c.Console.OIDC) == 0 || c.Console.URL != "", "console.oidc", "needs console.url: the node's URL as browsers reach it")
	if m := c.Metrics; m.Listen != "" {
		address("metrics.listen", m.Listen, false)
		expect(tls || m.AllowPlainHTTP || !offLoopback(m.Listen), "metrics.listen",
			"%.80q is not loopback: set api.cert and api.key, or metrics.allow_plain_http", m.Listen)
		expect(m.Listen != c.API.Listen && m.Listen != c.Peer.Listen, "metrics.listen", "needs a port of its own")
	}

	const aRate = "must be a positive number; limits.off = true lifts the limits"
	expect(isRate(c.Limits.RequestsPerSecond), "limits.requests_per_second", aRate)
	expect(isRate(c.Limits.ClaimsPerSecond), "limits.claims_per_second", aRate)
	expect(isTimeout(c.Consensus.ProposeTimeout), "consensus.propose_timeout", "must be from 1ms to 1m")
	expect(isTimeout(c.Consensus.VoteTimeout), "consensus.vote_timeout", "must be from 1ms to 1m")
	expect(c.Consensus.KeepBlocks >= 0, "consensus.keep_blocks", "cannot be negative")

	_, known := logLevels[strings.ToLower(c.Log.Level)]
	expect(known, "log.level", "%.40q is not debug, info, warn or error", c.Log.Level)
	expect(slices.Contains([]string{"text", "json"}, strings.ToLower(c.Log.Format)), "log.format", "%.40q is not text or json", c.Log.Format)
	return errors.Join(errs...)
}

func checkAddress(address string, needsHost bool) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil || needsHost && host == "" || strings.ContainsAny(host, " /@") {
		return fmt.Errorf("%.80q is not host:port, such as 127.0.0.1:26600", address)
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return fmt.Errorf("the port in %.80q is not a number from 1 to 65535", address)
	}
	return nil
}

// offLoopback is false for a malformed address, which is reported as that.
func offLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	return err == nil && !loopback.Is(host)
}

func isRate(r float64) bool { return r >= 0 && !math.IsInf(r, 0) }

func isTimeout(d Duration) bool {
	return d.Duration == 0 || d.Duration >= time.Millisecond && d.Duration <= time.Minute
}

// PeerListen returns where to listen for a node that others reach at address:
// the address itself on loopback, and otherwise its port on every interface,
// since the name that others use may belong to a router.
func PeerListen(address string) (string, error) {
	if err := checkAddress(address, true); err != nil {
		return "", err
	}
	if !offLoopback(address) {
		return address, nil
	}
	_, port, err := net.SplitHostPort(address)
	return ":" + port, err
}

func (c APIConfig) url() string {
	if c.Cert != "" {
		return "https://" + c.Listen
	}
	return "http://" + c.Listen
}

var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError}

// Logger returns a logger that writes to w as the settings say.
func (c LogConfig) Logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: logLevels[strings.ToLower(c.Level)]}
	if strings.EqualFold(c.Format, "json") {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

//go:embed node.toml.tmpl
var configText string

var configTemplate = template.Must(template.New("").Funcs(template.FuncMap{"set": setting, "quote": tomlfile.Quote}).Parse(configText))

// setting returns a line of TOML, or for a zero value a comment with an example.
func setting(name string, value any, example string) string {
	switch value {
	case "", false, 0.0, int64(0), Duration{}:
		return "# " + name + " = " + example
	}
	switch value := value.(type) {
	case string:
		return name + " = " + tomlfile.Quote(value)
	case Duration:
		return name + " = " + tomlfile.Quote(value.String())
	case float64:
		return name + " = " + strconv.FormatFloat(value, 'f', -1, 64)
	}
	return fmt.Sprintf("%s = %v", name, value)
}

// write creates a file that holds c, with a comment on every setting.
func (c *Config) write(path string) error {
	if err := c.check(); err != nil {
		return err
	}
	var text bytes.Buffer
	if err := configTemplate.Execute(&text, c); err != nil {
		return err
	}
	return disk.WriteNew(path, text.Bytes(), 0o644)
}
