package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"text/template"
)

//go:embed testdata/*.yaml
var templates embed.FS

// An organisation has one peer and its own chaincode service. Every address is on loopback.
type organisation struct {
	Name, Domain, Dir                   string
	Peer, Callback, Operations, Service string
}

type realFabric struct {
	Dir                        string
	Orderer, Admin, Operations string
	Organisations              []organisation
}

// TestOnRealFabric runs Fabric 2.5's own programs: one orderer, and two organisations
// that must both endorse, all with TLS.
func TestOnRealFabric(t *testing.T) {
	bin := os.Getenv("FABRIC_BIN")
	if bin == "" {
		t.Skip("FABRIC_BIN does not name a folder with Fabric's peer, orderer, configtxgen, cryptogen and osnadmin")
	}
	tell(t, func(trustFile string) network { return startFabric(t, must(filepath.Abs(bin))+"/", trustFile) })
}

func planFabric(dir string) realFabric {
	var held []net.Listener // until all are chosen, so that they differ
	free := func() string {
		held = append(held, must(net.Listen("tcp", "127.0.0.1:0")))
		return held[len(held)-1].Addr().String()
	}
	f := realFabric{Dir: dir, Orderer: free(), Admin: free(), Operations: free()}
	for _, name := range []string{"Org1", "Org2"} {
		domain := strings.ToLower(name) + ".test"
		f.Organisations = append(f.Organisations, organisation{name, domain, dir + "/peerOrganizations/" + domain, free(), free(), free(), free()})
	}
	for _, listener := range held {
		must(0, listener.Close())
	}
	return f
}

func render(dir, name string, data any) string {
	var text strings.Builder
	port := func(address string) string { return address[strings.LastIndex(address, ":")+1:] }
	must(0, must(template.New(name).Funcs(template.FuncMap{"port": port}).ParseFS(templates, "testdata/"+name)).Execute(&text, data))
	return write(filepath.Join(dir, name), text.String(), 0o600)
}

func startFabric(t *testing.T, bin, trustFile string) (n network) {
	f, chaincode := planFabric(t.TempDir()), command(t, "../../chaincode", "foil-chaincode")
	t.Log(do(t, nil, bin+"peer", "version"))
	do(t, nil, bin+"cryptogen", "generate", "--config", render(f.Dir, "crypto.yaml", f), "--output", f.Dir)
	render(f.Dir, "configtx.yaml", f)
	render(f.Dir, "orderer.yaml", f)
	genesis := f.Dir + "/audit.block"
	do(t, nil, bin+"configtxgen", "-configPath", f.Dir, "-profile", "Audit", "-channelID", "audit", "-outputBlock", genesis)

	var stopOrderer func()
	startOrderer := func() {
		stopOrderer = serve(t, "Beginning to serve requests", []string{"FABRIC_CFG_PATH=" + f.Dir}, bin+"orderer")
	}
	startOrderer()
	do(t, nil, bin+"osnadmin", "channel", "join", "-o", f.Admin, "--channelID", "audit", "--config-block", genesis)
	n.outage = func() func() { stopOrderer(); return startOrderer }

	// The least builder for a chaincode that runs as a service.
	write(f.Dir+"/builder/bin/detect", "#!/bin/sh\n", 0o700)
	write(f.Dir+"/builder/bin/build", "#!/bin/sh\ncp \"$1/connection.json\" \"$3\"\n", 0o700)
	write(f.Dir+"/builder/bin/release", "#!/bin/sh\nmkdir -p \"$2/chaincode/server\" && cp \"$1/connection.json\" \"$2/chaincode/server\"\n", 0o700)
	definition := []string{
		"-C", "audit", "-n", "counterfoil", "-v", "1", "--sequence", "1", "--waitForEventTimeout", patience.String(),
		"-o", f.Orderer, "--tls", "--cafile", f.Dir + "/ordererOrganizations/orderers.test/tlsca/tlsca.orderers.test-cert.pem",
	}
	commit := append([]string{"lifecycle", "chaincode", "commit"}, definition...)
	var admins [][]string
	for i, o := range f.Organisations {
		data, tls := map[string]any{"Fabric": f, "Own": o}, o.Dir+"/peers/peer0."+o.Domain+"/tls/"
		render(o.Dir, "core.yaml", data)
		serve(t, "Started peer", []string{"FABRIC_CFG_PATH=" + o.Dir}, bin+"peer", "node", "start")
		admin := []string{"FABRIC_CFG_PATH=" + o.Dir, "CORE_PEER_MSPCONFIGPATH=" + o.Dir + "/users/Admin@" + o.Domain + "/msp"}
		do(t, admin, bin+"peer", "channel", "join", "-b", genesis)

		pem := func(name string) string { return string(must(os.ReadFile(tls + name))) }
		packed := pack(map[string][]byte{
			"metadata.json": []byte(`{"type": "ccaas", "label": "counterfoil"}`),
			"code.tar.gz": pack(map[string][]byte{"connection.json": must(json.Marshal(map[string]any{
				"address": o.Service, "dial_timeout": "30s", "tls_required": true, "client_auth_required": true,
				"root_cert": pem("ca.crt"), "client_cert": pem("server.crt"), "client_key": pem("server.key"),
			}))}),
		})
		id := fmt.Sprintf("counterfoil:%x", sha256.Sum256(packed))
		serve(t, "starting", nil, chaincode, "--id", id, "--listen", o.Service, "--trust", trustFile,
			"--listen-cert", tls+"server.crt", "--listen-key", tls+"server.key", "--client-ca", tls+"ca.crt")
		do(t, admin, bin+"peer", "lifecycle", "chaincode", "install", write(o.Dir+"/counterfoil.tar.gz", string(packed), 0o600))
		eventually(t, admin, bin+"peer", append([]string{"lifecycle", "chaincode", "approveformyorg", "--package-id", id}, definition...)...)

		commit, admins = append(commit, "--peerAddresses", o.Peer, "--tlsRootCertFiles", tls+"ca.crt"), append(admins, admin)
		n.profiles[i], n.identities[i] = render(o.Dir, "profile.yaml", data), o.Dir+"/users/User1@"+o.Domain+"/msp"
	}
	eventually(t, admins[0], bin+"peer", commit...)
	n.identities[1] = wallet(t, "Org2MSP", n.identities[1])

	// Discovery finds the other endorser once gossip has told of its chaincode.
	for i := range n.profiles {
		b := must((&app{settings: settings{Profile: n.profiles[i], Identity: n.identities[i], Channel: "audit", Chaincode: "counterfoil", Trust: trustFile}}).bridge(false))
		await(t, "discovery", func() bool {
			err := b.Fabric.Query(t.Context(), new(any), "Newest")
			t.Logf("asking through %s: %v", f.Organisations[i].Name, err)
			return err == nil
		})
		b.Fabric.Close()
	}
	return n
}

// eventually sits out the election of an orderer, and peers that are a block behind.
func eventually(t *testing.T, env []string, program string, args ...string) {
	t.Helper()
	await(t, strings.Join(args[:3], " "), func() bool {
		out, err := try(env, program, args...)
		if err != nil {
			t.Log(out)
		}
		return err == nil
	})
}

func pack(files map[string][]byte) []byte {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for name, data := range files {
		must(0, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data))}))
		must(archive.Write(data))
	}
	must(0, errors.Join(archive.Close(), zipped.Close()))
	return packed.Bytes()
}
