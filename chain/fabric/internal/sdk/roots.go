package sdk

import (
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"math/big"

	"github.com/hyperledger/fabric-protos-go/common"
	"github.com/hyperledger/fabric-protos-go/msp"
	"github.com/hyperledger/fabric-protos-go/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
)

// This file mends a fault of the SDK that Fabric itself has fixed. The SDK respells
// each root certificate with a low-S signature, and then verifies the original, where
// an organisational unit names it, against that copy. Today's crypto/x509 refuses, so
// the SDK rejects the whole channel if any one root has a high S, as half of them do.
// It is therefore shown a configuration in which units name the low-S spelling.

func mendConfig(block *common.Block) error {
	if len(block.GetData().GetData()) == 0 {
		return errors.New("the channel's configuration block is empty")
	}
	return edit(&block.Data.Data[0], func(envelope *common.Envelope) error {
		return edit(&envelope.Payload, func(payload *common.Payload) error {
			return edit(&payload.Data, func(config *common.ConfigEnvelope) error { return mendGroup(config.GetConfig().GetChannelGroup()) })
		})
	})
}

func asksForConfig(signed *peer.SignedProposal) bool {
	var proposal peer.Proposal
	var header common.Header
	var channel common.ChannelHeader
	var extension peer.ChaincodeHeaderExtension
	return decode(signed.ProposalBytes, &proposal) == nil && decode(proposal.Header, &header) == nil &&
		decode(header.ChannelHeader, &channel) == nil && decode(channel.Extension, &extension) == nil &&
		extension.GetChaincodeId().GetName() == "cscc"
}

func mendGroup(group *common.ConfigGroup) (err error) {
	for _, inner := range group.GetGroups() {
		err = errors.Join(err, mendGroup(inner))
	}
	value := group.GetValues()["MSP"]
	if value == nil {
		return err
	}
	return errors.Join(err, edit(&value.Value, func(outer *msp.MSPConfig) error {
		if outer.Type != 0 { // not X.509, which the SDK will say
			return nil
		}
		return edit(&outer.Config, func(c *msp.FabricMSPConfig) error {
			nodes := c.GetFabricNodeOus()
			for _, unit := range append([]*msp.FabricOUIdentifier{
				nodes.GetClientOuIdentifier(), nodes.GetPeerOuIdentifier(), nodes.GetAdminOuIdentifier(), nodes.GetOrdererOuIdentifier(),
			}, c.OrganizationalUnitIdentifiers...) {
				if unit != nil {
					unit.Certificate = lowSRoot(unit.Certificate)
				}
			}
			return nil
		})
	}))
}

// edit changes an encoded message. The result is the same for every peer's copy,
// since the SDK compares them.
func edit[T any, P interface {
	*T
	protoadapt.MessageV1
}](data *[]byte, change func(P) error) error {
	message := P(new(T))
	err := decode(*data, message)
	if err == nil {
		err = change(message)
	}
	if err == nil {
		*data, err = proto.MarshalOptions{Deterministic: true}.Marshal(protoadapt.MessageV2Of(message))
	}
	return err
}

// lowSRoot returns anything but a self-signed ECDSA certificate with a high S as it is.
func lowSRoot(text []byte) []byte {
	block, _ := pem.Decode(text)
	if block == nil {
		return text
	}
	root, err := x509.ParseCertificate(block.Bytes)
	if err != nil || root.CheckSignatureFrom(root) != nil {
		return text
	}
	key, isECDSA := root.PublicKey.(*ecdsa.PublicKey)
	var signature struct{ R, S *big.Int }
	var signed struct {
		Content, Algorithm asn1.RawValue
		Signature          asn1.BitString
	}
	_, signatureErr := asn1.Unmarshal(root.Signature, &signature)
	if _, err := asn1.Unmarshal(root.Raw, &signed); !isECDSA || signatureErr != nil || err != nil {
		return text
	}
	low := new(big.Int).Sub(key.Params().N, signature.S)
	if low.Cmp(signature.S) > 0 {
		return text
	}
	signature.S = low
	encoded, _ := asn1.Marshal(signature) // both were just decoded
	signed.Signature = asn1.BitString{Bytes: encoded, BitLength: 8 * len(encoded)}
	block.Bytes, _ = asn1.Marshal(signed)
	return pem.EncodeToMemory(block)
}
