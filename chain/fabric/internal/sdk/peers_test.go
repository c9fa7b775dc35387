package sdk

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/hyperledger/fabric-sdk-go/pkg/common/providers/fab"

	"github.com/counterfoil/counterfoil/chain/fabric/internal/standin"
	"github.com/counterfoil/counterfoil/chain/internal/witness"
)

func open(t *testing.T, f *standin.Fabric, profile string) *Client {
	c := must(Open(Config{Profile: []byte(profile), Identity: must(ReadIdentity(f.MSP)), Channel: standin.Channel, Chaincode: standin.Chaincode}))
	t.Cleanup(c.Close)
	return c
}

// Nothing is dialled: a peer is only described.
func TestADiscoveredAddressMustBeTLSOverTCP(t *testing.T) {
	f := standin.Start(t, nil)
	infra := must(open(t, f, string(must(os.ReadFile(f.Profile)))).sdk.Context()()).InfraProvider()
	for address, allowed := range map[string]bool{
		"peer0.org2.test:7051": true, "grpcs://[::1]:7051": true,
		"grpc://peer.test:7051": false, "unix:///peer.sock": false, "UNIX:1": false, "dns://names.test/peer.test:7051": false, "peer.test": false,
	} {
		if _, err := infra.CreatePeerFromConfig(&fab.NetworkPeer{PeerConfig: fab.PeerConfig{URL: address}}); (err == nil) != allowed {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestOnlyTheChosenPeersAreBelieved(t *testing.T) {
	f := standin.Start(t, nil)
	profile := string(must(os.ReadFile(f.Profile)))
	want := func(c *Client, failure string) {
		t.Helper()
		err := c.Query(t.Context(), new(any), witness.GetNewest)
		if errors.Is(err, ErrUnavailable) != (failure != "") || !strings.Contains(fmt.Sprint(err), failure) {
			t.Errorf("got %v, want %q", err, failure)
		}
	}
	c := open(t, f, profile)
	f.Set(standin.Faults{Impostor: true})
	want(c, "not signed by its organisation")
	f.Set(standin.Faults{Hollow: true})
	want(c, "malformed")
	f.Set(standin.Faults{})
	want(c, "")

	// The server's authority is now in the profile only as the orderer's.
	authority := regexp.MustCompile(`pem: ".*?"`)
	another := authority.FindString(string(must(os.ReadFile(standin.Start(t, nil).Profile))))
	once := "channels: {audit: {policies: {queryChannelConfig: {retryOpts: {attempts: 1, initialBackoff: 1ms}}}}}\n"
	want(open(t, f, strings.Replace(profile, authority.FindString(profile), another, 1)+once), "tlsCACerts")
}
