// Foil-chaincode runs the rules of package witness as a Fabric chaincode service,
// to which one organisation's peers connect.
package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/alecthomas/kong"
	"github.com/hyperledger/fabric-chaincode-go/pkg/cid"
	"github.com/hyperledger/fabric-chaincode-go/shim"
	"github.com/hyperledger/fabric-protos-go/peer"

	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/loopback"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

const description = `Runs the chaincode that anchors a Counterfoil ledger, as a service for one organisation's Fabric peers.

Example:

	foil-chaincode --id counterfoil:5f0c --listen 127.0.0.1:9999 --trust trust.json`

type flags struct {
	ID            string `required:"" env:"CHAINCODE_ID" placeholder:"ID" help:"The package's id, as the peer printed it on installing."`
	Listen        string `required:"" env:"CHAINCODE_SERVER_ADDRESS" placeholder:"HOST:PORT" help:"The address in the package's connection.json."`
	Trust         string `env:"FOIL_TRUST" placeholder:"FILE" help:"The trust file that this organisation lets the chaincode be initialised with."`
	ListenCert    string `placeholder:"FILE" help:"The service's certificate."`
	ListenKey     string `placeholder:"FILE" help:"Its private key."`
	ClientCA      string `name:"client-ca" placeholder:"FILE" help:"Certificates that vouch for the peers."`
	AllowPlainTCP bool   `name:"allow-plain-tcp" help:"Listen beyond this machine without TLS."`

	Version kong.VersionFlag `help:"Print the version."`
}

func main() {
	var f flags
	if _, err := newParser(&f).Parse(os.Args[1:]); err != nil {
		fmt.Fprintf(os.Stderr, "foil-chaincode: %v\n  see: foil-chaincode --help\n", err)
		os.Exit(2)
	}
	server, err := f.server()
	if err == nil {
		fmt.Fprintf(os.Stderr, "foil-chaincode: starting on %s\n", f.Listen)
		err = server.Start()
	}
	fmt.Fprintln(os.Stderr, "foil-chaincode:", err)
	os.Exit(2)
}

func newParser(f *flags) *kong.Kong {
	version := "(unknown)"
	if build, ok := debug.ReadBuildInfo(); ok {
		version = build.Main.Version
	}
	return kong.Must(f, kong.Name("foil-chaincode"), kong.Description(description),
		kong.Vars{"version": fmt.Sprintf("foil-chaincode %s, rules version %d, %s", version, contracts.Version, runtime.Version())})
}

func (f flags) server() (*shim.ChaincodeServer, error) {
	var code chaincode
	if f.Trust != "" {
		file, err := textfile.ReadRaw(f.Trust, receipt.MaxFileSize)
		if err != nil {
			return nil, err
		}
		if code.contract.Approved, err = receipt.ParseTrust(file); err != nil {
			return nil, fmt.Errorf("%s: %w", f.Trust, err)
		}
	}
	tls, err := f.tls()
	return &shim.ChaincodeServer{CCID: f.ID, Address: f.Listen, CC: code, TLSProps: tls}, err
}

// tls guards the connection on which the state and agreements' terms travel.
func (f flags) tls() (props shim.TLSProperties, err error) {
	host, _, err := net.SplitHostPort(f.Listen)
	switch {
	case err != nil:
		return props, fmt.Errorf("--listen: %w", err)
	case f.ListenCert+f.ListenKey+f.ClientCA == "" && (f.AllowPlainTCP || loopback.Is(host)):
		return shim.TLSProperties{Disabled: true}, nil
	case f.ListenCert == "" || f.ListenKey == "" || f.ClientCA == "":
		return props, errors.New("give all of --listen-cert, --listen-key and --client-ca; without them, listen on loopback or give --allow-plain-tcp")
	}
	read := func(path string) []byte {
		text, failure := textfile.Read(path, keyfile.MaxSize)
		err = errors.Join(err, failure)
		return text
	}
	props = shim.TLSProperties{Cert: read(f.ListenCert), Key: read(f.ListenKey), ClientCACerts: read(f.ClientCA)}
	return props, err
}

type chaincode struct{ contract witness.Contract }

// Init serves a definition that was committed with --init-required.
func (c chaincode) Init(stub shim.ChaincodeStubInterface) peer.Response { return c.Invoke(stub) }

func (c chaincode) Invoke(stub shim.ChaincodeStubInterface) peer.Response {
	call, err := callOf(stub)
	if err != nil {
		return shim.Error(err.Error())
	}
	result, err := c.contract.Invoke(stub, call)
	if err != nil {
		return shim.Error(err.Error())
	}
	return shim.Success(result)
}

func callOf(stub shim.ChaincodeStubInterface) (call witness.Call, err error) {
	call.Function, call.Args = stub.GetFunctionAndParameters()
	call.Transaction = stub.GetTxID()
	if call.Transient, err = stub.GetTransient(); err != nil {
		return call, err
	}
	if call.By, err = cid.GetMSPID(stub); err != nil {
		return call, err
	}
	stamp, err := stub.GetTxTimestamp()
	if err != nil {
		return call, err
	}
	call.Submitted = stamp.AsTime()
	return call, stamp.CheckValid()
}
