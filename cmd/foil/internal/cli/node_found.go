package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/networks/card"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

type nodeInitCmd struct {
	Dir     string   `required:"" placeholder:"DIR" help:"Directory for the node. It is made if need be."`
	Member  string   `required:"" placeholder:"MEMBER" help:"Your organisation's name on the ledger, and its topic namespace."`
	Network string   `xor:"network" placeholder:"NAME" help:"The name that all founders agreed on."`
	Joining string   `xor:"network" placeholder:"FILE" help:"In place of --network: the ledger exists already."`
	Role    []string `placeholder:"ROLE" help:"A role to ask for, such as auditor."`
	Admin   []string `sep:"none" xor:"admin" placeholder:"FILE" help:"An existing admin key, or its public part, in place of a new one. May be repeated."`
	Protect bool     `xor:"admin" help:"Protect the new admin key with a passphrase."`

	Name     string `placeholder:"NAME" help:"The node's name. The default is the member's."`
	Address  string `placeholder:"HOST:PORT" help:"Where other nodes can reach this one."`
	Follower bool   `help:"The node holds a copy and does not vote."`
	API      string `name:"api" placeholder:"HOST:PORT" help:"Where the API listens. The default is 127.0.0.1:26601."`
	APICert  string `name:"api-cert" placeholder:"FILE" help:"The API's TLS certificate."`
	APIKey   string `name:"api-key" placeholder:"FILE" help:"Its private key."`
	NoNode   bool   `help:"The member runs no node: make only an admin key and a card."`
}

func (nodeInitCmd) Help() string {
	return `Send DIR/card.json to the other members. It is signed by every key that it names, and holds nothing secret. Nothing else need leave DIR.

Example:

	foil node init --dir node --network plant --member factory --address node.factory.example:26600`
}

func (c nodeInitCmd) Run(a *app) (err error) {
	config := networks.InitConfig{Dir: c.Dir, Network: c.Network, Member: c.Member, Roles: c.Role}
	if c.Joining != "" {
		trust, err := offline.ReadTrust(c.Joining, a.stdin)
		if err != nil {
			return err
		}
		config.Network, config.Joining = trust.Genesis().Name, trust.Ledger()
	} else if c.Network == "" {
		return errors.New("give --network NAME to found a ledger, or --joining TRUSTFILE to join one")
	}
	if config.Node, err = c.node(); err != nil {
		return err
	}
	if config.Admins, config.AbsentAdmins, err = a.readAdmins(c.Admin); err != nil {
		return err
	}
	if c.Protect {
		if config.Passphrase, err = a.newPassphrase(); err != nil {
			return err
		}
	}
	made, err := networks.Init(config)
	if err != nil {
		return err
	}
	if len(c.Admin) == 0 {
		a.sayf("%s is the admin key of %s. The node does not need it: keep it safe, away from the node", filepath.Join(c.Dir, config.AdminName()), c.Member)
	}
	if made.Node != nil && made.Node.Address == "" {
		a.sayf("the card has no --address, so this node will call others and none can call it")
	}
	return a.reportCard(filepath.Join(c.Dir, networks.CardFile), made)
}

func (c nodeInitCmd) node() (_ *networks.InitNode, err error) {
	if c.NoNode {
		if c.Follower || c.Name+c.Address+c.API+c.APICert+c.APIKey != "" {
			return nil, errors.New("--no-node cannot go with flags that describe a node")
		}
		return nil, nil
	}
	config := networks.DefaultConfig()
	config.API.Listen = cmp.Or(c.API, config.API.Listen)
	if c.Address != "" {
		if config.Peer.Listen, err = networks.PeerListen(c.Address); err != nil {
			return nil, fmt.Errorf("--address: %w", err)
		}
	}
	if config.API.Cert, err = pathFrom(c.Dir, c.APICert); err != nil {
		return nil, err
	}
	if config.API.Key, err = pathFrom(c.Dir, c.APIKey); err != nil {
		return nil, err
	}
	return &networks.InitNode{Name: c.Name, Follower: c.Follower, Address: c.Address, Config: config}, nil
}

// pathFrom rewrites a path for a config in dir: relative if it lies inside, so
// that the directory can be moved, and otherwise absolute.
func pathFrom(dir, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	dir, dirErr := filepath.Abs(dir)
	path, err := filepath.Abs(path)
	if relative, err := filepath.Rel(dir, path); err == nil && filepath.IsLocal(relative) {
		path = relative
	}
	return path, errors.Join(dirErr, err)
}

// readAdmins sorts key files into those that can sign and those that are public.
func (a *app) readAdmins(paths []string) (inHand []*pki.Signer, absent []*pki.PublicKey, err error) {
	for _, path := range paths {
		data, err := a.readKeyFile(path)
		if err != nil {
			return nil, nil, err
		}
		signer, err := keyfile.ParseSigner(data, a.passphrase(path))
		if errors.Is(err, keyfile.ErrNoPrivateKey) {
			var public []*pki.PublicKey
			public, err = keyfile.ParsePublic(data, nil)
			absent = append(absent, public...)
		} else {
			inHand = append(inHand, signer)
		}
		if err != nil {
			return nil, nil, inFile(path, err)
		}
	}
	return inHand, absent, nil
}

// reportCard says whether a card can be sent yet.
func (a *app) reportCard(path string, c *card.Card) error {
	unsigned, err := c.Unsigned()
	if err != nil {
		return err
	}
	result := map[string]any{"card": path, "member": c.Member, "network": c.Network, "unsigned": unsigned}
	if len(unsigned) > 0 {
		return a.result(result, "%s awaits the signature of key %s: its holder runs `foil node sign`", path, unsigned[0])
	}
	for _, admin := range c.Admins {
		a.sayf("the others should confirm with you that your admin key is %s", admin.ID())
	}
	return a.result(result, "%s is ready to send", path)
}

type nodeSignCmd struct {
	Card    string `arg:"" help:"The card. It is changed in place."`
	Admin   string `required:"" placeholder:"FILE" help:"A private admin key that the card names."`
	Joining string `placeholder:"FILE" help:"Also prove possession of the key to this existing ledger."`
}

func (nodeSignCmd) Help() string {
	return `For an admin key that never comes near the node: give "foil node init" its public part, carry the card to the key, and sign it there.

Example:

	foil node sign card.json --admin admin.jwk`
}

func (c nodeSignCmd) Run(a *app) error {
	draft, err := card.ReadDraft(c.Card)
	if err != nil {
		return err
	}
	a.sayf("the card of %s for the network %s, with roles %v", draft.Member, draft.Network, draft.Roles)
	for _, key := range draft.Admins {
		a.sayf("  admin key %s", key.ID())
	}
	if n := draft.Node; n != nil {
		a.sayf("  %s %s %s", nodeKind(n.Validator), n.Name, n.Address)
	}
	admin, err := a.readSigner(c.Admin)
	if err != nil {
		return err
	}
	if err := draft.Sign(admin); err != nil {
		return err
	}
	if c.Joining != "" {
		trust, err := offline.ReadTrust(c.Joining, a.stdin)
		if err != nil {
			return err
		}
		if err := draft.Prove(admin, trust.Ledger()); err != nil {
			return err
		}
	}
	data, err := draft.Marshal()
	if err != nil {
		return err
	}
	if err := disk.Replace(c.Card, data, 0o644); err != nil {
		return err
	}
	return a.reportCard(c.Card, draft)
}

type nodeJoinCmd struct {
	File        string   `arg:"" name:"trustfile" help:"The trust file, or - for the standard input."`
	Dir         string   `required:"" placeholder:"DIR" help:"The directory that \"foil node init\" made."`
	Fingerprint string   `placeholder:"HEX" help:"The fingerprint that the other members confirmed to you. Without it, the file is only shown."`
	Admitted    bool     `help:"The card was made for the founding, but comes in by a vote."`
	OtherNode   []string `placeholder:"NAME" help:"A node on another of your member's founding cards. May be repeated."`
}

func (nodeJoinCmd) Help() string {
	return `Shows who is in the trust file, checks its fingerprint, and checks that a founder's own card is in it unaltered and that its member has no node there but those you name. Get the fingerprint from the other members, by some other way than the file came. A wiped node joins again with the same command.

Example:

	foil node join --dir node --fingerprint 2b6ec470...cfacfb867 trust.json`
}

func (c nodeJoinCmd) Run(a *app) error {
	trust, err := offline.ReadTrust(c.File, a.stdin)
	if err != nil {
		return err
	}
	if err := a.describeTrust(trust); err != nil {
		return err
	}
	if err := checkFingerprint(c.Fingerprint, trust); err != nil {
		return err
	}
	err = networks.Join(c.Dir, trust, c.Admitted, c.OtherNode...)
	switch {
	case errors.Is(err, card.ErrStrayNode):
		return withStatus(statusNo, fmt.Errorf("%w\nif your member made that node, name it with --other-node; if not, have the ledger founded again", err))
	case errors.Is(err, networks.ErrNotAsCarded):
		return withStatus(statusNo, fmt.Errorf("%w\nhave the ledger founded again with this card; or, if it is to come in by a vote, add --admitted", err))
	case err != nil:
		return err
	}
	return a.result(map[string]string{"dir": c.Dir, "ledger": trust.Ledger(), "fingerprint": trust.Fingerprint()},
		"%s has joined %s", c.Dir, trust.Ledger())
}

// checkFingerprint takes a fingerprint as it is read out or pasted: in either
// case, in groups, or as the ledger's whole name. It never takes part of one.
func checkFingerprint(typed string, trust *receipt.Trust) error {
	if typed == "" {
		return errors.New("nothing was changed: compare the fingerprint with every other member, then give it as --fingerprint")
	}
	typed = strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == ':' || r == '-' {
			return -1
		}
		return unicode.ToLower(r)
	}, typed[strings.LastIndex(typed, "/")+1:])
	switch want := trust.Fingerprint(); {
	case len(typed) != len(want):
		return fmt.Errorf("--fingerprint has %d characters; give all %d hexadecimal digits", len(typed), len(want))
	case typed != want:
		return withStatus(statusNo, errors.New("the trust file has another fingerprint: it is not the one that the other members hold"))
	}
	return nil
}

func nodeKind(validator bool) string {
	if validator {
		return "validator"
	}
	return "follower"
}
