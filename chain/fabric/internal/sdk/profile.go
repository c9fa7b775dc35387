package sdk

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hyperledger/fabric-sdk-go/pkg/common/providers/fab"
	"go.yaml.in/yaml/v3"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

// MaxProfile bounds a connection profile, in bytes.
const MaxProfile = 1 << 20

// A profile is a connection profile, completed for the SDK.
type profile struct {
	text         []byte
	organisation string
}

type section = map[string]any

// readProfile adds what this SDK needs and Fabric's usual profiles leave out: places
// for credentials, and the channel's peers and orderers.
func readProfile(cfg Config, scratch string) (profile, error) {
	p, err := complete(cfg, scratch)
	if err != nil {
		return profile{}, fmt.Errorf("the connection profile: %w", err)
	}
	return p, nil
}

func complete(cfg Config, scratch string) (p profile, _ error) {
	text, err := textfile.Clean(cfg.Profile)
	if err != nil {
		return p, err
	}
	var all section
	// YAML reads all JSON but for some of its escapes.
	if err := yaml.Unmarshal(text, &all); err != nil && strictjson.UnmarshalOpen(text, &all) != nil {
		return p, err
	}
	client, _ := all["client"].(section)
	organisations, _ := all["organizations"].(section)
	p.organisation, _ = client["organization"].(string)
	own, _ := organisations[p.organisation].(section)
	mspID, _ := own["mspid"].(string)
	peers, _ := own["peers"].([]any)
	switch {
	case p.organisation == "":
		return p, errors.New("client.organization is missing")
	case mspID == "" || len(peers) == 0:
		return p, fmt.Errorf("organizations must list %.80q, with its mspid and peers", p.organisation)
	case cfg.Identity.mspID != "" && cfg.Identity.mspID != mspID:
		return p, fmt.Errorf("it is for %.80q, and the identity is of %.80q", mspID, cfg.Identity.mspID)
	}

	delete(client, "logging") // the SDK panics at a level that it does not know
	client["credentialStore"] = section{"cryptoStore": section{"path": scratch}}
	for _, organisation := range organisations {
		if described, ok := organisation.(section); ok {
			described["cryptoPath"] = scratch
		}
	}
	channel := child(child(all, "channels"), cfg.Channel)
	if channel["peers"] == nil {
		for _, name := range peers {
			child(channel, "peers")[fmt.Sprint(name)] = section{"endorsingPeer": true, "chaincodeQuery": true, "ledgerQuery": true, "eventSource": true}
		}
	}
	if orderers, _ := all["orderers"].(section); channel["orderers"] == nil && len(orderers) > 0 {
		channel["orderers"] = slices.Sorted(maps.Keys(orderers))
	}
	p.text, err = yaml.Marshal(all)
	return p, err
}

// checkEndpoints judges the profile as the SDK has read it, with its entity matchers applied.
func checkEndpoints(config fab.EndpointConfig, cfg Config) (err error) {
	peers, orderers := config.ChannelPeers(cfg.Channel), config.ChannelOrderers(cfg.Channel)
	switch {
	case len(peers) == 0:
		return errors.New("peers describes none of the channel's peers; give the url and tlsCACerts of one")
	case cfg.Writes && len(orderers) == 0:
		// The SDK would fall back on a list that a channel of today no longer has.
		return errors.New("it lists no orderers; add the url and tlsCACerts of one")
	}
	for _, p := range peers {
		err = errors.Join(err, checkAddress(p.URL, p.GRPCOptions))
	}
	for _, o := range orderers {
		err = errors.Join(err, checkAddress(o.URL, o.GRPCOptions))
	}
	return err
}

func child(parent section, name string) section {
	s, ok := parent[name].(section)
	if !ok {
		s = section{}
		parent[name] = s
	}
	return s
}
