package networks

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api/server"
)

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func TestConfigMistakesNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"[api]\n\nlisen = ':1'":                      `:3: unknown setting "api.lisen"; the settings here are listen, cert,`,
		"\n[apis]\nlisten = ':1'":                    `:2: unknown setting "apis"`,
		"[log]\nlevel = 'info'\ndir = '.'":           `:3: unknown setting "log.dir"`,
		"\ndir = /var/lib":                           ":2: ",
		"[api]\nlisten = 26601":                      `:2: "api.listen" must be text in quotes`,
		"[limits]\noff = 'yes'":                      `:2: "limits.off" must be true or false`,
		"[consensus]\nkeep_blocks = 1.5":             `:2: "consensus.keep_blocks" must be a whole number`,
		"dir = 'a'\ndir = 'b'":                       ":2: ",
		"dir = 'a'\nDIR = 'b'":                       `:2: "dir" is already set on line 1`,
		"[log]\nlevel = 'info'\n[LOG]\nlevel = 'x'":  `:4: "log.level" is already set on line 2`,
		"\ndir = \u201cnode\u201d":                   ":2: U+201C",
		"dir =\u00a0'node'":                          ":1: U+00A0",
		"\ndir = ''":                                 ":2: dir: must name",
		"[api]\nlisten = '26601'":                    `:2: api.listen: "26601" is not host:port`,
		"[api]\nlisten = 'http://localhost:1'":       ":2: api.listen: ",
		"[peer]\nlisten = 'localhost:70000'":         ":2: peer.listen: the port",
		"[api]\nlisten = '0.0.0.0:443'":              `:2: api.listen: "0.0.0.0:443" is not loopback`,
		"\napi = { listen = ':443' }":                `:2: api.listen: ":443" is not loopback`,
		"[api]\nlisten = '127.0.0.1:26600'":          ":2: api.listen: is the same as peer.listen",
		"[api]\n\ncert = 'c'":                        ":3: api.cert: needs api.key",
		"[api]\nclient_ca = 'c'":                     ":2: api.client_ca: needs",
		"[[console.oidc]]\nmember = 'a'":             ":1: console.oidc: needs console.url",
		"[metrics]\nlisten = ':9000'":                `:2: metrics.listen: ":9000" is not loopback`,
		"[peer.addresses]\na = 'h:1'\nb = 'h'":       ":3: peer.addresses.b: ",
		"[peer.addresses]\nFactory = 'h:1'":          ":1: peer.addresses: a node's name",
		"[limits]\nrequests_per_second = -1":         ":2: limits.requests_per_second: must be a positive",
		"[limits]\nclaims_per_second = nan":          ":2: limits.claims_per_second: must be a positive",
		"[consensus]\nvote_timeout = 50":             ":2: ",
		"[consensus]\nvote_timeout = '50'":           `:2: "50" is not a length of time`,
		"[consensus]\n\npropose_timeout = '2 hours'": ":3: consensus.propose_timeout: must be from",
		"[log]\nlevel = 'loud'\nformat = 'xml'":      `:3: log.format: "xml"`,
	} {
		t.Run(text, func(t *testing.T) {
			_, err := LoadConfig(writeFile(t, "node.toml", text))
			wantError(t, err, "node.toml"+want)
		})
	}
}

// fullConfig has no setting at its zero value.
func fullConfig(dir string) *Config {
	return &Config{
		Dir: filepath.Join(dir, "a \"quoted\"\tname"), Trust: filepath.Join(dir, "t.json"),
		Peer:   PeerConfig{Listen: ":1", Addresses: map[string]string{"a": "h:1", "b-2": "[::1]:2"}},
		API:    APIConfig{Listen: ":2", Cert: filepath.Join(dir, "c"), Key: filepath.Join(dir, "k"), ClientCA: filepath.Join(dir, "ca"), AllowPlainHTTP: true},
		Limits: LimitsConfig{RequestsPerSecond: 0.5, ClaimsPerSecond: 2e6, Off: true},
		Console: ConsoleConfig{true, "https://h", []server.OpenIDProvider{
			{Member: "a", Issuer: "https://a", Audience: "foil", Claim: "email", SecretFile: filepath.Join(dir, "s"), CAFile: filepath.Join(dir, "p")},
			{Member: "b", Issuer: "https://b", Audience: "foil", Roles: map[string]string{"ledger.read": "b/reader"}},
		}},
		Decisions: DecisionsConfig{Key: filepath.Join(dir, "d")},
		Metrics:   MetricsConfig{Listen: ":3", AllowPlainHTTP: true},
		Consensus: ConsensusConfig{ProposeTimeout: Duration{1500 * time.Millisecond}, VoteTimeout: Duration{time.Minute}, KeepBlocks: 7},
		Log:       LogConfig{Level: "debug", Format: "json"},
	}
}

func TestConfigSurvivesItsFile(t *testing.T) {
	dir := t.TempDir()
	want, path := fullConfig(dir), filepath.Join(dir, ConfigFile)
	if err := want.write(path); err != nil {
		t.Fatal(err)
	}
	for name, path := range map[string]string{
		"as written": path,
		"by Notepad": writeFile(t, ConfigFile, "\uFEFF"+strings.ReplaceAll(readFile(t, path), "\n", "\r\n")),
	} {
		got := must(LoadConfig(path))(t)
		if got.file = nil; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestEverySettingIsInTheFileAndTheManual(t *testing.T) {
	manual := readFile(t, "../docs/operations.md")
	var walk func(prefix string, v reflect.Value)
	walk = func(prefix string, v reflect.Value) {
		for field, value := range v.Fields() {
			name := field.Tag.Get("toml")
			switch {
			case name == "" || name == "-":
			case strings.HasSuffix(field.Type.Name(), "Config"):
				walk(name+".", value)
			case value.IsZero():
				t.Errorf("fullConfig leaves out %s", prefix+name)
			case !strings.Contains(manual, "| `"+prefix+name+"` |"):
				t.Errorf("docs/operations.md has no row for %s", prefix+name)
			}
		}
	}
	walk("", reflect.ValueOf(*fullConfig("/")))
}

func TestCommentedExamplesAreValidAndPathsFollowTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), ConfigFile)
	if err := DefaultConfig().write(path); err != nil {
		t.Fatal(err)
	}
	path = writeFile(t, ConfigFile, regexp.MustCompile(`(?m)^# (\w+ = )`).ReplaceAllString(readFile(t, path), "$1"))
	c := must(LoadConfig(path))(t)
	if dir := filepath.Dir(path); c.Dir != dir || c.API.Cert != filepath.Join(dir, "api.crt") {
		t.Errorf("dir is %s and cert %s, for a file in %s", c.Dir, c.API.Cert, dir)
	}
}

func TestManifestMistakesNameTheLine(t *testing.T) {
	const one = "name = 'n'\n[[member]]\nname = 'a'\nvalidator = true\n"
	for text, want := range map[string]string{
		"name = 'My Net'":                                 ":1: name: ",
		"name = 'n'":                                      ": member: at least one",
		"base_port = 80\n" + one:                          ":1: base_port: must be from 1024",
		one + "[[member]]\nname = 'a'":                    ":6: member.name: a is listed twice",
		one + "[[member]]\nname = '../b'":                 ":6: member.name: ",
		one + "[[member]]\nvalidator = true":              ":5: member.name: ",
		one + "follower = 1":                              `:5: unknown setting "member.follower"; the settings here are name, roles,`,
		one + "followers = 1000000000000":                 ":5: member.followers: must be from 0",
		one + "roles = 'auditor'":                         `:5: "member.roles" must be a list`,
		one + "[[member]]\nname = 'a-follower-1'\nx = ''": ":7: unknown setting",
	} {
		t.Run(text, func(t *testing.T) {
			_, err := LoadManifest(writeFile(t, "m.toml", text))
			wantError(t, err, "m.toml"+want)
		})
	}
}
