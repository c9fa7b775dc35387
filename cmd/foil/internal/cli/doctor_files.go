package cli

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
	"github.com/counterfoil/counterfoil/internal/tlsfile"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/guard"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// checkFile adds the line for a settings file, and reports whether it is sound.
func (d *doctor) checkFile(name, path string, err error, manual string) bool {
	if err != nil {
		d.add(failed(name, path, err, "mend the file; docs/"+manual+" lists its settings"))
	} else {
		d.add(passed(name, path, "its settings are in order"))
	}
	return err == nil
}

// checkNodeFile takes no lock and opens no port, so the node may be running.
func (d *doctor) checkNodeFile(path string) {
	config, err := networks.LoadConfig(path)
	if !d.checkFile("node-file", path, err, "operations.md") {
		return
	}
	d.checkNodeKeys(config)
	if config.API.Cert != "" {
		secure, err := tlsfile.Read(config.API.ClientCA, config.API.Cert, config.API.Key)
		if err != nil {
			d.add(failed("certificate", config.API.Cert, err, "mend api.cert, api.key and api.client_ca in "+path))
		}
		d.add(judgeOwnCertificate(config.API.Cert, secure)...)
		d.add(judgeMode(config.API.Key)...)
	}
	if config.Decisions.Key != "" {
		d.add(judgeMode(config.Decisions.Key)...)
	}
}

func (d *doctor) checkNodeKeys(config *networks.Config) {
	keys, err := chain.ReadKeys(config.Dir)
	if err != nil {
		d.add(failed("node-keys", config.Dir, err, "set dir to the node's directory, or restore its folder keys"))
		return
	}
	files, _ := filepath.Glob(filepath.Join(config.Dir, "keys", "*.pem")) // A directory whose name is no pattern has its modes left out.
	for _, file := range files {
		d.add(slices.DeleteFunc(judgeMode(file), func(c check) bool { return c.Result == checkOK })...)
	}
	trust, err := offline.ReadTrust(config.Trust, nil)
	switch {
	case err != nil:
		d.add(failed("trust-file", config.Trust, err, "a new node needs `foil node join`; otherwise mend the setting trust"))
		return
	case d.trust == nil:
	case d.trust.Ledger() != trust.Ledger():
		d.add(failed("trust-file", config.Trust, fmt.Errorf("the node belongs to %s, and FOIL_TRUST to %s", trust.Ledger(), d.trust.Ledger()), "mend whichever is wrong"))
		return
	case len(d.trust.Handovers()) > len(trust.Handovers()):
		trust = d.trust
	}
	own, roster := keys.Node("", "", false, ""), trust.Roster()
	if i := slices.IndexFunc(roster, func(n entry.Node) bool { return n.PeerKey == own.PeerKey }); i >= 0 {
		d.add(passed("node-keys", config.Dir, "those of %s, a %s of %s", roster[i].Name, nodeKind(roster[i].Validator), roster[i].Member))
		return
	}
	d.add(warned("node-keys", config.Dir, "they are not on the newest roster at hand", "set FOIL_URL, FOIL_KEY and FOIL_TRUST to ask the ledger; `foil propose add-node` adds a node"))
}

func (d *doctor) checkTapFile(path string) {
	config, keyring, err := d.app.readTapFile(path)
	if err == nil && keyring != "" {
		_, err = privacy.Open(keyring)
	}
	if !d.checkFile("tap-file", path, err, "tap.md") {
		return
	}
	if config.Dir == "" {
		d.add(warned("tap-file", path, "it names no directory for the spool", "set dir, or give the tap --dir"))
	}
	for _, source := range config.Sources {
		d.checkSource(path, source)
	}
}

func (d *doctor) checkGuardFile(path string) {
	config, err := guard.ReadConfig(path)
	for _, b := range config.Brokers {
		if err == nil && b.Passwords != "" {
			_, err = login.ReadUsers(b.Passwords)
		}
	}
	if d.checkFile("guard-file", path, err, "broker.md") {
		for _, b := range config.Brokers {
			d.checkManagement(b)
		}
	}
}

func (d *doctor) checkLinkFile(path string) {
	config, err := linkFlags{Config: path}.read(d.app)
	if !d.checkFile("link-file", path, err, "federation.md") {
		return
	}
	brokers := []tap.Broker{config.Home, config.Source}
	for _, peer := range config.Peers {
		brokers = append(brokers, peer.Broker)
	}
	for _, b := range brokers {
		if b.URL != "" {
			d.checkBroker(b)
		}
	}
}
