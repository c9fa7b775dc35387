package sdk

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hyperledger/fabric-sdk-go/pkg/common/providers/fab"
	"github.com/hyperledger/fabric-sdk-go/pkg/core/config/endpoint"
	"github.com/hyperledger/fabric-sdk-go/pkg/fabsdk/factory/defcore"
	"github.com/hyperledger/fabric-sdk-go/pkg/fabsdk/provider/fabpvdr"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/resolver"
)

// This file stands between the SDK and the peers, which belong to other organisations
// and choose their own addresses and answers.

type guardedCore struct{ *defcore.ProviderFactory }

func (guardedCore) CreateInfraProvider(config fab.EndpointConfig) (fab.InfraProvider, error) {
	return guardedInfra{fabpvdr.New(config), config}, nil
}

type guardedInfra struct {
	*fabpvdr.InfraProvider
	config fab.EndpointConfig
}

func (g guardedInfra) CommManager() fab.CommManager {
	return dialer{g.InfraProvider.CommManager(), g.config}
}

// CreatePeerFromConfig is given each peer that discovery tells of. One that it
// refuses is not chosen as an endorser.
func (g guardedInfra) CreatePeerFromConfig(config *fab.NetworkPeer) (fab.Peer, error) {
	if err := checkAddress(config.URL, config.GRPCOptions); err != nil {
		note(err.Error())
		return nil, err
	}
	p, err := g.InfraProvider.CreatePeerFromConfig(config)
	if err != nil {
		return nil, err
	}
	return guardedPeer{p}, nil
}

var addressSyntax = regexp.MustCompile(`^(grpcs://)?([\w.-]+|\[[[:xdigit:]:.]+\]):\d+$`)

// checkAddress allows only TLS over TCP. The SDK would take any other scheme for leave
// to send agreements' terms in the clear, and gRPC reads "unix:1" as a local socket.
func checkAddress(url string, options map[string]any) error {
	m, insecure := addressSyntax.FindStringSubmatch(url), options["allow-insecure"]
	if m == nil || resolver.Get(strings.ToLower(m[2])) != nil || m[1] == "" && insecure != nil && insecure != false {
		return fmt.Errorf("the address %.80q is not grpcs://HOST:PORT; the bridge reaches Fabric only with TLS", url)
	}
	return nil
}

// A dialer holds each peer in the profile to the authority that the profile gives for
// it. The SDK pools those of the whole channel, so that any organisation could pose as
// the peer that says who belongs to the channel and whose endorsements are needed.
type dialer struct {
	fab.CommManager
	config fab.EndpointConfig
}

func (d dialer) DialContext(ctx context.Context, target string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	for _, p := range d.config.NetworkPeers() {
		if endpoint.ToAddress(p.URL) != target {
			continue
		}
		config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: d.config.TLSClientCerts()}
		config.ServerName, _ = p.GRPCOptions["ssl-target-name-override"].(string)
		// The SDK allows none only if the profile asks for the system's.
		if p.TLSCACert != nil {
			config.RootCAs = x509.NewCertPool()
			config.RootCAs.AddCert(p.TLSCACert)
		}
		options = append(slices.Clip(options), grpc.WithTransportCredentials(credentials.NewTLS(config)))
		break
	}
	return d.CommManager.DialContext(ctx, target, options...)
}

type guardedPeer struct{ fab.Peer }

func (g guardedPeer) ProcessTransactionProposal(ctx context.Context, request fab.ProcessProposalRequest) (_ *fab.TransactionProposalResponse, err error) {
	// The SDK follows pointers that an answer may leave out, in a goroutine of its own.
	defer survive(&err, "the answer of "+g.URL())
	answer, err := g.Peer.ProcessTransactionProposal(ctx, request)
	if err != nil || !asksForConfig(request.SignedProposal) {
		return answer, err
	}
	return answer, edit(&answer.Response.Payload, mendConfig)
}

// survive turns a panic of the SDK over some input into an error.
func survive(err *error, input string) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%s is malformed: %v", input, cause)
	}
}
