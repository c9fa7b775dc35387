package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/jwt"
)

// clockSlack is more than a sound ledger's newest cosignatures are ever old.
const clockSlack = 15 * time.Second

// checkClient checks what the FOIL_ settings name: the files first, then the ledger.
func (d *doctor) checkClient() {
	config, ok := d.checkSettings()
	if !ok {
		d.add(check{Result: checkSkipped, Name: "ledger", Detail: "no node is asked until the settings above are mended"})
		return
	}
	visits := make([]visit, len(config.URLs))
	var visiting sync.WaitGroup
	for i, url := range config.URLs {
		visiting.Go(func() { visits[i] = d.visit(config, url) })
	}
	visiting.Wait()
	d.add(judgeNodes(visits)...)

	answered := slices.DeleteFunc(slices.Clone(visits), func(v visit) bool { return v.err != nil })
	if len(answered) == 0 {
		d.add(judgeRefusals(visits)...)
		return
	}
	best := slices.MaxFunc(answered, func(v, w visit) int { return v.head.Time.Compare(w.head.Time) })
	if i := slices.IndexFunc(answered, func(v visit) bool { return v.status.Ready }); i >= 0 && !best.status.Ready {
		best = answered[i]
	}
	d.add(judgeQuorum(best.status), judgeClock(best), judgeRules(best.status.Rules))

	// Only the nodes that answered are asked again, so that none is waited for twice.
	config.URLs = []string{best.url}
	for _, v := range answered {
		if v.url != best.url {
			config.URLs = append(config.URLs, v.url)
		}
	}
	d.checkTrustAndKey(config)
}

// checkSettings reads each setting on its own, so that one fault hides no other.
func (d *doctor) checkSettings() (config api.Config, ok bool) {
	a, first := d.app, len(d.checks)
	config = api.Config{URLs: a.urls(), AllowPlainHTTP: a.AllowPlainHTTP}
	var err error
	if config.Trust, err = a.trust(); err != nil {
		d.add(failed("trust-file", "", err, "set FOIL_TRUST to the trust file that the consortium handed you"))
	} else {
		d.trust = config.Trust
		d.add(passed("trust-file", a.Trust, "the ledger %s", d.trust.Ledger()))
	}
	if config.Signer, err = a.signer(); err != nil {
		d.add(failed("key-file", "", err, "set FOIL_KEY to the file of your private key"))
	} else {
		d.add(passed("key-file", a.Key, "the %s key %s", config.Signer.Public().Kind(), config.Signer.ID()))
	}
	if config.TLS, err = a.tlsConfig(); err != nil {
		d.add(failed("tls", "", err, "mend FOIL_TLS_CA, FOIL_TLS_CERT and FOIL_TLS_KEY, or unset them"))
	}
	const setURL = "set FOIL_URL to your nodes, as https://HOST:PORT, with commas between them"
	if len(config.URLs) == 0 {
		d.add(failed("url", "", errors.New("no node is named"), setURL+"; `foil dev --dir DIR` runs a local ledger"))
	} else if config.Trust != nil && config.Signer != nil {
		if _, err := api.NewClient(config); err != nil {
			d.add(failed("url", "", err, setURL))
		}
	}
	ok = !slices.ContainsFunc(d.checks[first:], func(c check) bool { return c.Result == checkFailed })

	// These faults do not stand in the way of asking the ledger.
	if config.Signer != nil {
		d.add(judgeMode(a.Key)...)
	}
	if a.PassphraseFile != "" {
		d.add(judgeMode(a.PassphraseFile)...)
	}
	if config.TLS != nil {
		d.add(judgeMode(cmp.Or(a.TLSKey, a.TLSCert))...)
		d.add(judgeOwnCertificate(a.TLSCert, config.TLS)...)
	}
	return config, ok
}

// A visit is what one node said. Its checkpoint is proved against the trust file.
type visit struct {
	url    string
	err    error
	status *api.Status
	head   receipt.Checkpoint
	// asked and answered enclose the request for head, by this machine's clock.
	asked, answered time.Time
}

func (d *doctor) visit(config api.Config, url string) (v visit) {
	v.url, config.URLs = url, []string{url}
	client, err := api.NewClient(config)
	if err != nil {
		return visit{url: url, err: err}
	}
	defer client.Close()
	if v.status, v.err = client.Status(d.app.context()); v.err == nil {
		v.asked = time.Now()
		v.head, v.err = client.Checkpoint(d.app.context())
		v.answered = time.Now()
	}
	return v
}

// refusal returns the code with which the node turned the caller away, if it did.
func (v visit) refusal() string {
	if p, ok := errors.AsType[*api.Problem](v.err); ok && errors.Is(p, api.ErrDenied) {
		return p.Code
	}
	return ""
}

// judgeNodes gives a line for each node. One that is down is only a warning while
// another answers, since commands pass it over.
func judgeNodes(visits []visit) (checks []check) {
	var longest uint64
	spare := false
	for _, v := range visits {
		if v.err == nil {
			longest, spare = max(longest, v.status.Size), true
		}
	}
	for _, v := range visits {
		var c check
		switch {
		case v.refusal() == contracts.CodeWrongLedger.String():
			c = failed("node", v.url, errors.New("it serves another ledger than the trust file's"), "mend FOIL_URL or FOIL_TRUST")
		case v.refusal() != "" && !spare:
			c = passed("node", v.url, "it answers, and serves the trust file's ledger")
		case v.refusal() != "":
			c = warned("node", v.url, "it refuses what another node accepts: "+v.err.Error(), "have its operator check its clock, and whether it is catching up")
		case v.err != nil:
			c = failed("node", v.url, v.err, "check the URL, FOIL_TLS_CA, and that the node is running")
			c.Detail = strings.TrimPrefix(c.Detail, api.ErrUnavailable.Error()+": ")
			if spare && c.unanswered {
				c.Result = checkWarning
			}
		default:
			s := v.status
			detail := fmt.Sprintf("%s is %s, with %d entries and a lag of %d", cmp.Or(s.Node, "the node"), readiness(s), s.Size, longest-s.Size)
			if c = passed("node", v.url, "%s", detail); !s.Ready {
				c = warned("node", v.url, detail, "see `foil status --url "+v.url+"`, and the node's log")
			}
		}
		checks = append(checks, c)
	}
	return checks
}

// judgeRefusals explains why nodes of the right ledger would say nothing more.
func judgeRefusals(visits []visit) []check {
	for _, v := range visits {
		switch v.refusal() {
		case "", contracts.CodeWrongLedger.String():
		case "bad-token":
			// The client's tokens are well made, so only their times can be at fault.
			return []check{failed("clock", "", fmt.Errorf("it is %s here, and %s says: %w", stamp(time.Now()), v.url, v.err), setClock)}
		case contracts.CodeUnknownSigner.String():
			return []check{failed("key-standing", "", v.err, "make a request with `foil key prove`, which the admin gives to `foil key register`")}
		default:
			return []check{failed("key-standing", "", v.err, "use another key; with one, `foil key history` and `foil member list` say what happened")}
		}
	}
	return []check{{Result: checkSkipped, Name: "ledger", Detail: "the key's standing and the clock cannot be checked without a node"}}
}

func judgeQuorum(s *api.Status) check {
	var validators int
	var down []string
	for _, n := range s.Nodes {
		if n.Validator {
			if validators++; !n.Connected {
				down = append(down, n.Name)
			}
		}
	}
	detail := fmt.Sprintf("%d of %s connected, and a write needs %d", validators-len(down), counted(validators, "validator"), validators*2/3+1)
	next := "see `foil status`, and the nodes' logs"
	if len(down) > 0 {
		next = "ask the operators of these to start them: " + strings.Join(down, ", ")
	}
	switch {
	case !s.Ready:
		return failed("quorum", "", withStatus(statusNoAnswer, errors.New("no write would be acknowledged: "+detail)), next)
	case len(down) > 0:
		return warned("quorum", "", detail, next)
	}
	return passed("quorum", "", "%s", detail)
}

const setClock = "set this machine's clock, best by NTP"

// judgeClock compares this machine's clock with the time up to which a quorum has
// cosigned. That time stands still without a quorum, and then shows only a slow clock.
func judgeClock(v visit) check {
	off, way := v.head.Time.Sub(v.answered), "behind"
	if off <= 0 {
		if !v.status.Ready {
			return check{Result: checkSkipped, Name: "clock", Detail: "the ledger has no fresh cosignatures to compare it with"}
		}
		off, way = v.asked.Sub(v.head.Time), "ahead of"
	}
	detail := fmt.Sprintf("about %s %s the validators' cosignatures", off.Round(time.Second), way)
	switch {
	case off >= jwt.Leeway:
		return failed("clock", "", errors.New(detail), setClock)
	case off >= clockSlack:
		return warned("clock", "", detail, setClock)
	}
	return passed("clock", "", "within %s of the validators' cosignatures", clockSlack)
}

func judgeRules(inForce int) check {
	if inForce > contracts.Version {
		return failed("rules", "", fmt.Errorf("the ledger is at version %d, and this program knows only %d", inForce, contracts.Version), "install a newer foil")
	}
	return passed("rules", "", "version %d, which this program knows", inForce)
}

func (d *doctor) checkTrustAndKey(config api.Config) {
	client, err := api.NewClient(config)
	if err != nil {
		d.add(failed("url", "", err, "mend FOIL_URL"))
		return
	}
	defer client.Close()
	const again = "run this again, and see `foil status`"
	switch extended, err := client.Trust(d.app.context()); {
	case err != nil:
		d.add(failed("handovers", "", err, again))
	case len(extended.Handovers()) > len(d.trust.Handovers()):
		lack := len(extended.Handovers()) - len(d.trust.Handovers())
		d.add(warned("handovers", "", "the trust file is behind by "+counted(lack, "change")+" of nodes", "run `foil trust --update`"))
		d.trust = extended
	default:
		d.add(passed("handovers", "", "the trust file has the present validators"))
	}
	if key, err := client.Key(d.app.context(), config.Signer.ID()); err != nil {
		d.add(failed("key-standing", "", err, again))
	} else {
		d.add(judgeKey(*key, time.Now()))
	}
}
