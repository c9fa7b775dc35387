// Package sdk calls the chaincode through fabric-sdk-go. That SDK is archived, and no
// other part of the bridge imports it: to replace it, rewrite this package.
package sdk

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hyperledger/fabric-protos-go/common"
	identities "github.com/hyperledger/fabric-protos-go/msp"
	"github.com/hyperledger/fabric-protos-go/peer"
	"github.com/hyperledger/fabric-sdk-go/pkg/client/channel"
	"github.com/hyperledger/fabric-sdk-go/pkg/client/channel/invoke"
	"github.com/hyperledger/fabric-sdk-go/pkg/client/ledger"
	"github.com/hyperledger/fabric-sdk-go/pkg/common/errors/status"
	fabcontext "github.com/hyperledger/fabric-sdk-go/pkg/common/providers/context"
	"github.com/hyperledger/fabric-sdk-go/pkg/common/providers/fab"
	"github.com/hyperledger/fabric-sdk-go/pkg/common/providers/msp"
	"github.com/hyperledger/fabric-sdk-go/pkg/core/config"
	"github.com/hyperledger/fabric-sdk-go/pkg/fabsdk"
	"github.com/hyperledger/fabric-sdk-go/pkg/fabsdk/factory/defcore"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

var (
	// ErrUnavailable means that there was no answer to rely on. A write that ends this
	// way may still be committed.
	ErrUnavailable = errors.New("no answer from Fabric")
	// ErrConflict means that another transaction came between. The call had no effect,
	// and is worth making again from a fresh reading.
	ErrConflict = errors.New("another Fabric transaction came first")
)

// callWithin bounds a call, from its proposal to its commit.
const callWithin = time.Minute

// Config says how to reach the chaincode and as whom.
type Config struct {
	// Profile is the text of a connection profile, in YAML or JSON.
	Profile            []byte
	Identity           Identity
	Channel, Chaincode string
	// Writes is needed for [Client.Submit].
	Writes bool
}

// A Client is for one goroutine at a time.
type Client struct {
	cfg     Config
	profile profile
	scratch string
	// own are the channel's peers that the profile names.
	own []fab.Peer

	// These are nil between a failure and the next call. The SDK caches what it has
	// learnt of peers and orderers, failures included, so it starts afresh.
	sdk     *fabsdk.FabricSDK
	context fabcontext.ChannelProvider
	channel *channel.Client
}

// Open checks the configuration. It contacts nobody.
func Open(cfg Config) (_ *Client, err error) {
	c := &Client{cfg: cfg}
	// The SDK insists on a key store, and would make one in the working directory. It stays empty.
	if c.scratch, err = os.MkdirTemp("", "foil-fabric-"); err != nil {
		return nil, err
	}
	if c.profile, err = readProfile(cfg, c.scratch); err == nil {
		err = c.load()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close ends the connections.
func (c *Client) Close() {
	c.disconnect()
	_ = os.RemoveAll(c.scratch)
}

func (c *Client) disconnect() {
	if c.sdk != nil {
		c.sdk.Close()
	}
	c.sdk, c.context, c.channel = nil, nil, nil
}

// noVariables is a prefix that no variable can have. With the SDK's own, FABRIC_SDK,
// the environment would override the profile.
const noVariables = "\x00"

func (c *Client) load() (err error) {
	defer survive(&err, "the connection profile")
	options := []fabsdk.Option{fabsdk.WithLoggerPkg(logger{}), fabsdk.WithCorePkg(guardedCore{defcore.NewProviderFactory()})}
	if c.sdk, err = fabsdk.New(config.FromRaw(c.profile.text, "yaml", config.WithEnvPrefix(noVariables)), options...); err != nil {
		return fmt.Errorf("the connection profile: %w", err)
	}
	providers, err := c.sdk.Context()()
	if err != nil {
		return err
	}
	if err := checkEndpoints(providers.EndpointConfig(), c.cfg); err != nil {
		return fmt.Errorf("the connection profile: %w", err)
	}
	c.own = nil
	for _, described := range providers.EndpointConfig().ChannelPeers(c.cfg.Channel) {
		p, err := providers.InfraProvider().CreatePeerFromConfig(&described.NetworkPeer)
		if err != nil {
			return fmt.Errorf("the connection profile: %w", err)
		}
		c.own = append(c.own, p)
	}
	manager, known := providers.IdentityManager(c.profile.organisation)
	if !known {
		return fmt.Errorf("the connection profile does not describe %q", c.profile.organisation)
	}
	signer, err := manager.CreateSigningIdentity(msp.WithCert(c.cfg.Identity.certificate), msp.WithPrivateKey(c.cfg.Identity.key))
	if err != nil {
		return fmt.Errorf("the Fabric identity: %w", err)
	}
	c.context = c.sdk.ChannelContext(c.cfg.Channel, fabsdk.WithIdentity(signer))
	return nil
}

func (c *Client) connect() (err error) {
	if c.sdk == nil {
		err = c.load()
	}
	if err == nil && c.channel == nil {
		c.channel, err = channel.New(c.context)
	}
	return err
}

// Query decodes into result an answer on which enough peers agree to satisfy the
// chaincode's endorsement policy. An error is a [*witness.Refusal], [ErrConflict] or
// [ErrUnavailable].
func (c *Client) Query(ctx context.Context, result any, function string, args ...string) error {
	return c.call(ctx, result, &endorsed{}, channel.Request{Fcn: function}, args)
}

// Submit is Query that also commits the transaction, unless its result is null. The
// transient fields reach the endorsers, and no block.
func (c *Client) Submit(ctx context.Context, result any, transient map[string][]byte, function string, args ...string) error {
	return c.call(ctx, result, &endorsed{commit: true}, channel.Request{Fcn: function, TransientMap: transient}, args)
}

func (c *Client) call(ctx context.Context, result any, last *endorsed, request channel.Request, args []string) error {
	if err := c.connect(); err != nil {
		return c.explain(err)
	}
	request.ChaincodeID = c.cfg.Chaincode
	for _, arg := range args {
		request.Args = append(request.Args, []byte(arg))
	}
	handler := invoke.NewQueryHandler(last)
	response, err := c.channel.InvokeHandler(handler, request, channel.WithParentContext(ctx), channel.WithTimeout(fab.Execute, callWithin))
	if err != nil {
		return c.explain(err)
	}
	if err := strictjson.UnmarshalOpen(response.Payload, result); err != nil {
		return fmt.Errorf("%w: chaincode %s does not answer %s as ours does: %v", ErrUnavailable, c.cfg.Chaincode, request.Fcn, err)
	}
	return nil
}

// endorsed follows the SDK's checks that the endorsers agree and belong to the
// channel. The SDK would then return a copy of the result that nobody signed, whoever
// the endorsers were.
type endorsed struct{ commit bool }

func (e *endorsed) Handle(request *invoke.RequestContext, client *invoke.ClientContext) {
	response := &request.Response
	result, answered, err := signedResult(response.Responses[0].Payload)
	if err := errors.Join(err, checkEndorsers(request.Opts.Targets, response.Responses)); err != nil {
		request.Error = err
		return
	}
	if asked, err := proposalHash(response.Proposal.Proposal); err != nil || !bytes.Equal(asked, answered) {
		request.Error = errors.Join(errors.New("the endorsers signed the answer to another proposal"), err)
		return
	}
	if response.Payload = result; e.commit && string(result) != "null" {
		invoke.NewCommitHandler().Handle(request, client)
	}
}

// checkEndorsers wants a signer of its own, of the right organisation, for each peer
// that was chosen to satisfy the policy. Fabric checks that only of what is committed.
func checkEndorsers(chosen []fab.Peer, answers []*fab.TransactionProposalResponse) error {
	signers, seen := map[string]int{}, map[string]bool{}
	for _, answer := range answers {
		var signer identities.SerializedIdentity
		if err := decode(answer.GetEndorsement().GetEndorser(), &signer); err != nil {
			return err
		}
		if block, _ := pem.Decode(signer.IdBytes); block != nil && !seen[string(block.Bytes)] {
			seen[string(block.Bytes)] = true
			signers[signer.Mspid]++
		}
	}
	for _, p := range chosen {
		if signers[p.MSPID()]--; signers[p.MSPID()] < 0 {
			return fmt.Errorf("the answer of %s is not signed by its organisation, %s", p.URL(), p.MSPID())
		}
	}
	return nil
}

// signedResult reads what endorsers sign.
func signedResult(signed []byte) (result, proposalHash []byte, err error) {
	var payload peer.ProposalResponsePayload
	var action peer.ChaincodeAction
	if err := errors.Join(decode(signed, &payload), decode(payload.Extension, &action)); err != nil {
		return nil, nil, err
	}
	return action.GetResponse().GetPayload(), payload.ProposalHash, nil
}

// proposalHash is as Fabric computes it, without the transient fields.
func proposalHash(p *peer.Proposal) ([]byte, error) {
	var header common.Header
	var payload peer.ChaincodeProposalPayload
	if err := errors.Join(decode(p.Header, &header), decode(p.Payload, &payload)); err != nil {
		return nil, err
	}
	public, err := proto.Marshal(protoadapt.MessageV2Of(&peer.ChaincodeProposalPayload{Input: payload.Input}))
	hash := sha256.Sum256(slices.Concat(header.ChannelHeader, header.SignatureHeader, public))
	return hash[:], err
}

func decode(data []byte, into protoadapt.MessageV1) error {
	return proto.Unmarshal(data, protoadapt.MessageV2Of(into))
}

// explain sorts the SDK's errors into the three kinds.
func (c *Client) explain(err error) error {
	for _, s := range statuses(err) {
		refusal, invalid := witness.ParseRefusal(s.Message), peer.TxValidationCode(s.Code)
		switch {
		case refusal != nil && refusal.Code == witness.Stale:
			return fmt.Errorf("%w: %s", ErrConflict, refusal.Detail)
		case refusal != nil:
			return refusal
		case s.Group == status.EventServerStatus && invalid == peer.TxValidationCode_MVCC_READ_CONFLICT:
			return fmt.Errorf("%w: %s", ErrConflict, invalid)
		case s.Group == status.EndorserClientStatus && s.Code == status.EndorsementMismatch.ToInt32():
			return fmt.Errorf("%w: the endorsers' answers differ", ErrConflict)
		}
	}
	c.disconnect()
	return fmt.Errorf("%w: %v%s", ErrUnavailable, err, c.hint(err.Error()))
}

// hint goes by the text, since the SDK keeps no other trace of these causes.
func (c *Client) hint(text string) string {
	switch {
	case strings.Contains(text, "failed constructing descriptor"):
		return fmt.Sprintf("\ncheck that the chaincode %q is committed on the channel, and that enough of its peers are up", c.cfg.Chaincode)
	case strings.Contains(text, "access denied"):
		return fmt.Sprintf("\ncheck that the identity is of %s, and that this organisation belongs to the channel %q", c.profile.organisation, c.cfg.Channel)
	case strings.Contains(text, "TRANSIENT_FAILURE"):
		return "\ncheck that it is up, and its url, tlsCACerts and ssl-target-name-override in the profile"
	case strings.Contains(text, "QueryBlockConfig failed"):
		return fmt.Sprintf("\ncheck that the profile's peers are up and have joined the channel %q", c.cfg.Channel)
	}
	return ""
}

// statuses returns the status of each peer that failed.
func statuses(err error) (all []*status.Status) {
	s, ok := status.FromError(err)
	if !ok {
		return nil
	}
	for _, detail := range s.Details {
		if cause, ok := detail.(error); ok {
			all = append(all, statuses(cause)...)
		}
	}
	return append(all, s)
}

// ErrNotCommitted means that a block has no valid transaction of that id.
var ErrNotCommitted = errors.New("it is not a valid transaction of the channel")

// Committed returns the number of a transaction's block, and decodes the transaction's
// result. This is the word of the peers that the profile names.
func (c *Client) Committed(ctx context.Context, result any, transaction string) (block uint64, _ error) {
	if err := c.connect(); err != nil {
		return 0, c.explain(err)
	}
	blocks, err := ledger.New(c.context)
	if err != nil {
		return 0, c.explain(err)
	}
	b, err := blocks.QueryBlockByTxID(fab.TransactionID(transaction),
		ledger.WithParentContext(ctx), ledger.WithTargets(c.own...), ledger.WithMaxTargets(len(c.own)))
	if err != nil {
		return 0, c.explain(err)
	}
	var flags []byte
	if metadata := b.GetMetadata().GetMetadata(); len(metadata) > int(common.BlockMetadataIndex_TRANSACTIONS_FILTER) {
		flags = metadata[common.BlockMetadataIndex_TRANSACTIONS_FILTER]
	}
	for i, envelope := range b.GetData().GetData() {
		if i >= len(flags) || peer.TxValidationCode(flags[i]) != peer.TxValidationCode_VALID {
			continue
		}
		if id, returned := readTransaction(envelope); id == transaction && strictjson.UnmarshalOpen(returned, result) == nil {
			return b.GetHeader().GetNumber(), nil
		}
	}
	return 0, ErrNotCommitted
}

// readTransaction returns nothing for an envelope that holds no chaincode's result.
func readTransaction(data []byte) (id string, result []byte) {
	var (
		envelope    common.Envelope
		payload     common.Payload
		header      common.ChannelHeader
		transaction peer.Transaction
		action      peer.ChaincodeActionPayload
	)
	if decode(data, &envelope) != nil || decode(envelope.Payload, &payload) != nil ||
		decode(payload.GetHeader().GetChannelHeader(), &header) != nil || decode(payload.Data, &transaction) != nil ||
		len(transaction.Actions) != 1 || decode(transaction.Actions[0].Payload, &action) != nil {
		return "", nil
	}
	result, _, _ = signedResult(action.GetAction().GetProposalResponsePayload())
	return header.TxId, result
}
