package guard

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/password"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/tlsfile"
	"github.com/counterfoil/counterfoil/internal/tomlfile"
	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap/internal/management"
)

// The defaults of settings that are left out.
const (
	DefaultListen         = "127.0.0.1:15680"
	DefaultSweep          = 3 * time.Second
	DefaultQueueMessages  = 100_000
	DefaultQueueMebibytes = 256
)

// A Config describes a [Guard].
type Config struct {
	// Listen is the HOST:PORT that brokers ask at.
	Listen string
	// Dir holds the certificates, the ledger's facts, and who owns what. It is made
	// if need be, and one guard at a time may use it.
	Dir string
	// StaleAfter is how long the ledger may be silent before access across members
	// stops. Zero leaves that to package policy.
	StaleAfter time.Duration
	// Sweep is how often everything is looked at again when the ledger is unchanged.
	Sweep   time.Duration
	OIDC    []login.OIDC
	Brokers []Broker

	// Ledger is followed, and given the decisions. Only [Open] needs it.
	Ledger *api.Client
	// Logger is told of denials and of all that the enforcer does. It may be nil.
	Logger *slog.Logger

	file *tomlfile.File // For the lines of complaints.
}

// A Broker is one RabbitMQ node, or one cluster.
type Broker struct {
	// Name is what login tokens are made out to, best the host that clients dial.
	// Aliases are other names that count.
	Name    string   `toml:"name"`
	Aliases []string `toml:"aliases"`
	// GuardURL is where this broker finds the guard, if that is not https://Listen.
	GuardURL string `toml:"guard_url"`
	// Observe leaves all decisions to RabbitMQ's internal users and permissions,
	// and reports what the guard would deny.
	Observe bool `toml:"observe"`
	// Passwords is the file of this broker's devices; see package login.
	Passwords string `toml:"passwords"`

	// Management lists the management API of one or more nodes. User is an internal
	// user with the tag administrator and all permissions in the vhosts.
	Management     []string `toml:"management"`
	User           string   `toml:"user"`
	PasswordFile   string   `toml:"password_file"`
	PasswordEnv    string   `toml:"password_env"` // The name of a variable.
	CAFile         string   `toml:"ca_file"`
	AllowPlainHTTP bool     `toml:"allow_plain_http"`

	// An agreement's queue drops its oldest messages beyond these bounds, and is
	// replicated if Quorum is set. They apply to queues made from then on.
	QueueMessages  int  `toml:"queue_messages"`
	QueueMebibytes int  `toml:"queue_mebibytes"`
	Quorum         bool `toml:"quorum"`

	Vhosts []Vhost `toml:"vhost"`
}

// A Vhost is one that the ledger's subjects may enter.
type Vhost struct {
	Name string `toml:"name"`
	// Prefix makes the vhost a member's own: with "factory", the key line.7 is the
	// topic factory/line/7. Without it, a name's first word is the member.
	Prefix string `toml:"prefix"`
	// Market, such as "recycler/scrap", lets in only that market's members.
	Market string `toml:"market"`
	// Exchanges are the topic exchanges that carry topics. None means amq.topic.
	Exchanges []string `toml:"exchanges"`
	// CommonQueues, in the patterns of [path.Match], belong to a member and not to
	// the first of its subjects to use them.
	CommonQueues []string `toml:"common_queues"`
	// Links are the subjects that other brokers' federation links log in as.
	Links []string `toml:"links"`
	// NoAgreementQueues is for a vhost that no consumer reads at.
	NoAgreementQueues bool `toml:"no_agreement_queues"`
}

// ReadConfig reads settings in TOML. Paths are relative to the file.
func ReadConfig(path string) (c Config, err error) {
	var f struct {
		Listen     string       `toml:"listen"`
		Dir        string       `toml:"dir"`
		StaleAfter string       `toml:"stale_after"`
		Sweep      string       `toml:"sweep"`
		OIDC       []login.OIDC `toml:"oidc"`
		Brokers    []Broker     `toml:"broker"`
	}
	if c.file, err = tomlfile.Read(path, &f); err != nil {
		return c, err
	}
	c.Listen, c.Dir, c.OIDC, c.Brokers = f.Listen, f.Dir, f.OIDC, f.Brokers
	if c.StaleAfter, err = parseTime(f.StaleAfter, 2*time.Second); err != nil {
		return c, c.file.Errorf("stale_after", "%v", err)
	}
	if c.Sweep, err = parseTime(f.Sweep, 100*time.Millisecond); err != nil {
		return c, c.file.Errorf("sweep", "%v", err)
	}
	paths := []*string{&c.Dir}
	for i := range c.OIDC {
		paths = append(paths, &c.OIDC[i].CAFile, &c.OIDC[i].SecretFile)
	}
	for i := range c.Brokers {
		paths = append(paths, &c.Brokers[i].Passwords, &c.Brokers[i].PasswordFile, &c.Brokers[i].CAFile)
	}
	for _, p := range paths {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = filepath.Join(filepath.Dir(path), *p)
		}
	}
	return c, c.check()
}

func parseTime(text string, least time.Duration) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	d, err := textfile.ParseDuration(text)
	if err != nil || d < least {
		return 0, fmt.Errorf(`%q is not a time of at least %v, such as "5s"`, text, least)
	}
	return d, nil
}

// A broker's name is also that of its directory.
var brokerName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,99}$`)

// check finds what is wrong without reading any other file.
func (c Config) check() error {
	if _, port, err := net.SplitHostPort(c.listen()); err != nil || !isPort(port) {
		return c.file.Errorf("listen", "%q is not HOST:PORT, such as %q", c.Listen, DefaultListen)
	}
	if c.Dir == "" {
		return c.file.Errorf("dir", "name the directory where the guard keeps its certificates and who owns what")
	}
	if len(c.Brokers) == 0 {
		return c.file.Errorf("broker", "there is nothing to guard: add a [[broker]]")
	}
	var names []string
	vhosts := 0 // The file's lines are known by a count over all brokers.
	for i, b := range c.Brokers {
		if field, err := c.checkBroker(b); err != nil {
			return c.file.Errorf(fmt.Sprintf("broker.%d.%s", i, field), "%v", err)
		}
		for _, name := range b.audiences() {
			if slices.Contains(names, name) || name == "" {
				return c.file.Errorf(fmt.Sprintf("broker.%d.name", i), "the name or alias %q is empty or taken: a token must be good at one broker only", name)
			}
			names = append(names, name)
		}
		for j, v := range b.Vhosts {
			_, err := newVhost(v)
			if slices.ContainsFunc(b.Vhosts[:j], func(w Vhost) bool { return w.Name == v.Name }) {
				err = fmt.Errorf("%q is listed twice", v.Name)
			}
			if err != nil {
				return c.file.Errorf(fmt.Sprint("broker.vhost.", vhosts), "%v", err)
			}
			vhosts++
		}
	}
	return nil
}

func isPort(text string) bool {
	n, err := strconv.ParseUint(text, 10, 16)
	return err == nil && n > 0
}

func (c Config) checkBroker(b Broker) (field string, err error) {
	const most = 1 << 30
	switch {
	case !brokerName.MatchString(b.Name):
		return "name", fmt.Errorf("%q must be like a host's name in lower case, such as mq.example", b.Name)
	case b.User == "":
		return "user", errors.New("name an internal user with the tag administrator, for the management API")
	case (b.PasswordFile == "") == (b.PasswordEnv == ""):
		return "password_file", errors.New("give that user's password by one of password_file and password_env")
	case b.QueueMessages < 0 || b.QueueMessages > most:
		return "queue_messages", fmt.Errorf("it must be from 1 to %d", most)
	case b.QueueMebibytes < 0 || b.QueueMebibytes > most:
		return "queue_mebibytes", fmt.Errorf("it must be from 1 to %d", most)
	case len(b.Vhosts) == 0:
		return "vhost", errors.New(`nobody could log in: add a [[broker.vhost]] with a name, such as "/"`)
	}
	if _, err := management.NewAdmin(b.Management, "", "", nil, b.AllowPlainHTTP); err != nil {
		return "management", err
	}
	_, err = c.guardURL(b)
	return "guard_url", err
}

func (c Config) listen() string { return cmp.Or(c.Listen, DefaultListen) }

var plainHost = regexp.MustCompile(`^[A-Za-z0-9._:\[\]-]+$`)

func (c Config) guardURL(b Broker) (string, error) {
	u, err := url.Parse(cmp.Or(b.GuardURL, "https://"+c.listen()))
	if err != nil || u.Scheme != "https" || u.User != nil || len(u.Path) > 1 || u.RawQuery != "" || !plainHost.MatchString(u.Host) ||
		u.Hostname() == "" || net.ParseIP(u.Hostname()).IsUnspecified() || !isPort(u.Port()) {
		return "", errors.New(`say where the broker finds the guard, such as "https://guard.example:15680"`)
	}
	return "https://" + u.Host, nil
}

// broker returns the one of that name, which may be left out if there is no other.
func (c Config) broker(name string) (Broker, error) {
	var names []string
	for _, b := range c.Brokers {
		if b.Name == name || name == "" && len(c.Brokers) == 1 {
			return b, nil
		}
		names = append(names, b.Name)
	}
	return Broker{}, fmt.Errorf("name one of the brokers %q", names)
}

func (c Config) dirOf(b Broker, elements ...string) string {
	return filepath.Join(c.Dir, "brokers", b.Name, filepath.Join(elements...))
}

func (b Broker) audiences() []string { return append([]string{b.Name}, b.Aliases...) }

func (b Broker) admin() (*management.Admin, error) {
	secret, err := password.Read(b.PasswordFile, b.PasswordEnv)
	if err != nil {
		return nil, err
	}
	roots, err := tlsfile.Read(b.CAFile, "", "")
	if err != nil {
		return nil, err
	}
	return management.NewAdmin(b.Management, b.User, secret, roots, b.AllowPlainHTTP)
}
