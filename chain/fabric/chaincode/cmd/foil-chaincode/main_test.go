package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hyperledger/fabric-chaincode-go/shim"
	"github.com/hyperledger/fabric-chaincode-go/shimtest" //nolint:staticcheck // Deprecated, but the pinned version has no other stub.
	"github.com/hyperledger/fabric-protos-go/msp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/internal/witnesstest"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/surface"
)

func must[T any](v T, err error) T { return witnesstest.Must(v, err) }

func TestThroughTheShim(t *testing.T) {
	h, trust := witnesstest.Found().Rekey("factory"), filepath.Join(t.TempDir(), "trust.json")
	must(0, os.WriteFile(trust, h.Trust.Marshal(), 0o600))
	stub := shimtest.NewMockStub("counterfoil", must(flags{Listen: "127.0.0.1:1", Trust: trust}.server()).CC)
	public, private, _ := ed25519.GenerateKey(nil)
	certificate := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private))
	stub.Creator = must(proto.Marshal(protoadapt.MessageV2Of(&msp.SerializedIdentity{
		Mspid: "Org1MSP", IdBytes: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
	})))

	before := time.Now()
	response := stub.MockInvoke("tx1", [][]byte{[]byte(witness.Initialise), h.Trust.Marshal()})
	var progress witness.Progress
	if err := strictjson.Unmarshal(response.Payload, &progress); err != nil {
		t.Fatalf("%v: %s", err, response.Message)
	}
	if a := progress.Anchor; a.Transaction != "tx1" || a.By != "Org1MSP" || a.Submitted.Before(before.Round(0)) {
		t.Errorf("the anchor is %+v", a)
	}
	response = stub.MockInvoke("tx2", [][]byte{[]byte("Delete")})
	if refusal := witness.ParseRefusal(response.Message); response.Status != shim.ERROR || refusal == nil || refusal.Code != witness.BadCall {
		t.Errorf("an unknown function gives %d, %s", response.Status, response.Message)
	}
}

// None of these listens: they only judge the flags.
func TestTLSIsWantedBeyondLoopback(t *testing.T) {
	for f, want := range map[flags]string{
		{Listen: "127.0.0.1:9999"}:             "",
		{Listen: ":9999", AllowPlainTCP: true}: "",
		{Listen: ":9999"}:                      "--listen-cert",
		{Listen: "9999"}:                       "--listen",
		{Listen: "127.0.0.1:9999", ListenCert: "a", ListenKey: "b"}:                    "--client-ca",
		{Listen: ":9999", ListenCert: "absent.pem", ListenKey: "b", ClientCA: "c.pem"}: "absent.pem",
	} {
		if _, err := f.server(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", f, err, want)
		}
	}
}

func TestListing(t *testing.T) {
	lines := []string{"foil-chaincode"}
	for _, flag := range newParser(new(flags)).Model.Flags {
		if lines = append(lines, "foil-chaincode --"+flag.Name); flag.Required {
			lines = append(lines, "foil-chaincode requires --"+flag.Name)
		}
		for _, variable := range flag.Envs {
			lines = append(lines, "foil-chaincode --"+flag.Name+" $"+variable)
		}
	}
	surface.Check(t, "testdata/listing.txt", lines)
}
