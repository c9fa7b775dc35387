// Package standin is a Fabric peer and orderer in one gRPC server on loopback, for
// tests. It runs the chaincode's real rules, signs its endorsements, and refuses a
// transaction whose reads are out of date. It has one endorser and no discovery.
package standin

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/hyperledger/fabric-protos-go/common"
	"github.com/hyperledger/fabric-protos-go/msp"
	"github.com/hyperledger/fabric-protos-go/orderer"
	"github.com/hyperledger/fabric-protos-go/peer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/internal/witnesstest"
	"github.com/counterfoil/counterfoil/chain/receipt"
)

// The names that the stand-in answers to.
const (
	MSPID     = "Org1MSP"
	Channel   = "audit"
	Chaincode = "counterfoil"
)

const otherMSPID = "Org2MSP"

// Faults are the ways in which the stand-in misbehaves.
type Faults struct {
	// Down fails every request.
	Down bool
	// LoseReply commits a transaction, and tells its sender that it failed.
	LoseReply bool
	// BeforeOrder runs between a transaction's endorsement and its validation.
	BeforeOrder func()
	// Lie changes the chaincode's result before it is signed, and Tamper afterwards.
	Lie, Tamper func(function string, result []byte) []byte
	// Replay signs each answer as that to some other proposal.
	Replay bool
	// Impostor signs the chaincode's answers as a peer of the channel's other organisation.
	Impostor bool
	// Hollow answers a call of the chaincode with no fields at all.
	Hollow bool
}

// A Fabric is a running stand-in.
type Fabric struct {
	// Profile is a connection profile's file, and MSP a client's folder.
	Profile, MSP string

	contract witness.Contract
	ca, peer identity
	// otherCA is that of an organisation which only belongs to the channel.
	otherCA identity

	mu        sync.Mutex
	faults    Faults
	state     map[string][]byte
	simulated map[string]*witnesstest.Simulation
	blocks    []block
	// grown is closed and replaced at each block.
	grown chan struct{}
}

type block struct {
	transaction string
	envelope    []byte
	code        peer.TxValidationCode
}

// The profile is as Fabric's own tools write them, with no channels and no credentials.
const profile = `name: stand-in
version: 1.0.0
client: {organization: Org1}
organizations:
  Org1: {mspid: Org1MSP, peers: [peer0.org1.test]}
peers:
  peer0.org1.test: {url: "grpcs://%[1]s", tlsCACerts: {pem: %[2]q}}
orderers:
  orderer.test: {url: "grpcs://%[1]s", tlsCACerts: {pem: %[2]q}}
`

// Start runs a stand-in until the test ends. Its chaincode approves the trust.
func Start(t testing.TB, approved *receipt.Trust) *Fabric {
	dir := t.TempDir()
	f := &Fabric{
		Profile: filepath.Join(dir, "profile.yaml"), MSP: filepath.Join(dir, "msp"), contract: witness.Contract{Approved: approved},
		state: map[string][]byte{}, simulated: map[string]*witnesstest.Simulation{}, blocks: []block{{}}, grown: make(chan struct{}),
	}
	f.ca, f.otherCA = newAuthority(), newAuthority()
	f.peer = newIdentity("peer", &f.ca)
	newIdentity("client", &f.ca).write(f.MSP)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	must(0, os.WriteFile(f.Profile, fmt.Appendf(nil, profile, listener.Addr(), f.ca.pem()), 0o600))
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&tls.Certificate{Certificate: [][]byte{f.peer.certificate.Raw}, PrivateKey: f.peer.key})))
	peer.RegisterEndorserServer(server, f)
	peer.RegisterDeliverServer(server, &deliverer{Fabric: f})
	orderer.RegisterAtomicBroadcastServer(server, &broadcaster{Fabric: f})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return f
}

// Set replaces the faults.
func (f *Fabric) Set(faults Faults) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = faults
}

// Ordered counts the transactions in blocks, and returns all their bytes.
func (f *Fabric) Ordered() (valid, conflicts int, all []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, b := range f.blocks[1:] {
		if all = append(all, b.envelope...); b.code == peer.TxValidationCode_VALID {
			valid++
		} else {
			conflicts++
		}
	}
	return valid, conflicts, all
}

var errDown = status.Error(codes.Internal, "the stand-in is down")

// ProcessProposal implements the peer's endorser.
func (f *Fabric) ProcessProposal(_ context.Context, signed *peer.SignedProposal) (*peer.ProposalResponse, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.faults.Down {
		return nil, errDown
	}
	proposal := decode[peer.Proposal](signed.ProposalBytes)
	header, payload := decode[common.Header](proposal.Header), decode[peer.ChaincodeProposalPayload](proposal.Payload)
	channel, spec := decode[common.ChannelHeader](header.ChannelHeader), decode[peer.ChaincodeInvocationSpec](payload.Input).ChaincodeSpec
	creator := decode[msp.SerializedIdentity](decode[common.SignatureHeader](header.SignatureHeader).Creator)
	call := witness.Call{
		Function: string(spec.Input.Args[0]), Transient: payload.TransientMap,
		Origin: witness.Origin{Transaction: channel.TxId, By: creator.Mspid, Submitted: channel.Timestamp.AsTime()},
	}
	for _, arg := range spec.Input.Args[1:] {
		call.Args = append(call.Args, string(arg))
	}
	err := f.ca.vouchesFor(creator.IdBytes, signed.ProposalBytes, signed.Signature)
	var result []byte
	if err == nil {
		result, err = f.execute(spec.ChaincodeId.Name, call)
	}
	if err != nil {
		return &peer.ProposalResponse{Response: &peer.Response{Status: 500, Message: err.Error()}}, nil
	}

	ours := spec.ChaincodeId.Name == Chaincode
	if ours && f.faults.Hollow {
		return &peer.ProposalResponse{}, nil
	}
	if ours && f.faults.Lie != nil {
		result = f.faults.Lie(call.Function, result)
	}
	hash := sha256.Sum256(slices.Concat(header.ChannelHeader, header.SignatureHeader, encode(&peer.ChaincodeProposalPayload{Input: payload.Input})))
	if f.faults.Replay {
		hash[0] ^= 1
	}
	signer, organisation := f.peer, MSPID
	if ours && f.faults.Impostor {
		signer, organisation = newIdentity("peer", &f.otherCA), otherMSPID
	}
	endorser := encode(&msp.SerializedIdentity{Mspid: organisation, IdBytes: signer.pem()})
	endorsed := encode(&peer.ProposalResponsePayload{
		ProposalHash: hash[:], Extension: encode(&peer.ChaincodeAction{Response: &peer.Response{Status: 200, Payload: result}}),
	})
	if ours && f.faults.Tamper != nil {
		result = f.faults.Tamper(call.Function, result)
	}
	return &peer.ProposalResponse{
		Response: &peer.Response{Status: 200, Payload: result}, Payload: endorsed,
		Endorsement: &peer.Endorsement{Endorser: endorser, Signature: signer.sign(slices.Concat(endorsed, endorser))},
	}, nil
}

func (f *Fabric) execute(chaincode string, call witness.Call) ([]byte, error) {
	switch {
	case chaincode == Chaincode:
		f.simulated[call.Transaction] = witnesstest.Simulate(f.state)
		return f.contract.Invoke(f.simulated[call.Transaction], call)
	case chaincode == "cscc" && call.Args[0] == Channel:
		return f.configBlock(), nil
	case chaincode == "lscc" && call.Args[1] == Chaincode:
		return encode(&peer.ChaincodeData{Name: Chaincode, Policy: &common.SignaturePolicyEnvelope{
			Rule:       &common.SignaturePolicy{Type: &common.SignaturePolicy_SignedBy{}},
			Identities: []*msp.MSPPrincipal{{Principal: encode(&msp.MSPRole{MspIdentifier: MSPID})}},
		}}), nil
	case chaincode == "qscc":
		if n := slices.IndexFunc(f.blocks, func(b block) bool { return b.transaction == call.Args[1] }); n > 0 {
			return encode(&common.Block{
				Header: &common.BlockHeader{Number: uint64(n)}, Data: &common.BlockData{Data: [][]byte{f.blocks[n].envelope}},
				Metadata: &common.BlockMetadata{Metadata: [][]byte{nil, nil, {byte(f.blocks[n].code)}}},
			}), nil
		}
	}
	return nil, fmt.Errorf("%s has nothing for %s %q", chaincode, call.Function, call.Args)
}

func organisation(name string, ca identity) *common.ConfigGroup {
	unit := func(name string) *msp.FabricOUIdentifier {
		return &msp.FabricOUIdentifier{Certificate: ca.pem(), OrganizationalUnitIdentifier: name}
	}
	members := encode(&msp.MSPConfig{Config: encode(&msp.FabricMSPConfig{
		Name: name, RootCerts: [][]byte{ca.pem()},
		FabricNodeOus: &msp.FabricNodeOUs{Enable: true, ClientOuIdentifier: unit("client"), PeerOuIdentifier: unit("peer"), AdminOuIdentifier: unit("admin")},
	})})
	return &common.ConfigGroup{Values: map[string]*common.ConfigValue{"MSP": {Value: members}}}
}

func (f *Fabric) configBlock() []byte {
	config := &common.ConfigEnvelope{Config: &common.Config{ChannelGroup: &common.ConfigGroup{Groups: map[string]*common.ConfigGroup{
		"Application": {Groups: map[string]*common.ConfigGroup{MSPID: organisation(MSPID, f.ca), otherMSPID: organisation(otherMSPID, f.otherCA)}},
	}}}}
	header := &common.Header{ChannelHeader: encode(&common.ChannelHeader{Type: int32(common.HeaderType_CONFIG), ChannelId: Channel})}
	envelope := encode(&common.Envelope{Payload: encode(&common.Payload{Header: header, Data: encode(config)})})
	return encode(&common.Block{Header: &common.BlockHeader{}, Data: &common.BlockData{Data: [][]byte{envelope}}})
}

type broadcaster struct {
	*Fabric
	orderer.UnimplementedAtomicBroadcastServer
}

func (b *broadcaster) Broadcast(stream orderer.AtomicBroadcast_BroadcastServer) error {
	envelope, err := stream.Recv()
	if err != nil {
		return err
	}
	b.mu.Lock()
	faults := b.faults
	b.mu.Unlock()
	if faults.Down {
		return errDown
	}
	if faults.BeforeOrder != nil {
		faults.BeforeOrder()
	}
	if b.commit(envelope); faults.LoseReply {
		return errDown
	}
	return stream.Send(&orderer.BroadcastResponse{Status: common.Status_SUCCESS})
}

func (f *Fabric) commit(envelope *common.Envelope) {
	f.mu.Lock()
	defer f.mu.Unlock()
	id := decode[common.ChannelHeader](decode[common.Payload](envelope.Payload).Header.ChannelHeader).TxId
	b := block{transaction: id, envelope: encode(envelope)}
	for key, read := range f.simulated[id].Reads {
		if !bytes.Equal(f.state[key], read) {
			b.code = peer.TxValidationCode_MVCC_READ_CONFLICT
		}
	}
	if b.code == peer.TxValidationCode_VALID {
		maps.Copy(f.state, f.simulated[id].Writes)
	}
	f.blocks = append(f.blocks, b)
	close(f.grown)
	f.grown = make(chan struct{})
}

type deliverer struct {
	*Fabric
	peer.UnimplementedDeliverServer
}

// DeliverFiltered always starts at block 0, which the SDK takes for the newest, and drops.
func (d *deliverer) DeliverFiltered(stream peer.Deliver_DeliverFilteredServer) error {
	if _, err := stream.Recv(); err != nil {
		return err
	}
	for next := 0; ; {
		d.mu.Lock()
		blocks, grown := d.blocks, d.grown
		d.mu.Unlock()
		for ; next < len(blocks); next++ {
			filtered := &peer.FilteredBlock{ChannelId: Channel, Number: uint64(next), FilteredTransactions: []*peer.FilteredTransaction{
				{Txid: blocks[next].transaction, TxValidationCode: blocks[next].code},
			}}
			if err := stream.Send(&peer.DeliverResponse{Type: &peer.DeliverResponse_FilteredBlock{FilteredBlock: filtered}}); err != nil {
				return err
			}
		}
		select {
		case <-grown:
		case <-stream.Context().Done():
			return nil
		}
	}
}

func must[T any](v T, err error) T { return witnesstest.Must(v, err) }

func encode(m protoadapt.MessageV1) []byte { return must(proto.Marshal(protoadapt.MessageV2Of(m))) }

func decode[T any, P interface {
	*T
	protoadapt.MessageV1
}](data []byte) P {
	m := P(new(T))
	return must(m, proto.Unmarshal(data, protoadapt.MessageV2Of(m)))
}
