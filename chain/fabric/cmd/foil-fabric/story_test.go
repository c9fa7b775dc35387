package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/bridge"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/sdk"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/standin"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/internal/witnesstest"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A network is a Fabric with the chaincode on the channel "audit".
type network struct {
	// profiles and identities are those of two bridges.
	profiles, identities [2]string
	// outage stops the ordering of transactions.
	outage func() (restore func())
}

func TestOnStandIns(t *testing.T) {
	tell(t, func(trustFile string) network {
		f := standin.Start(t, must(receipt.ParseTrust(must(os.ReadFile(trustFile)))))
		return network{[2]string{f.Profile, f.Profile}, [2]string{f.MSP, wallet(t, standin.MSPID, f.MSP)}, func() func() {
			f.Set(standin.Faults{Down: true})
			return func() { f.Set(standin.Faults{}) }
		}}
	})
}

// wallet returns a wallet that holds the identity in an MSP folder.
func wallet(t *testing.T, mspID, msp string) string {
	only := func(folder string) string {
		return string(must(os.ReadFile(must(filepath.Glob(msp + "/" + folder + "/*"))[0])))
	}
	return filepath.Dir(write(filepath.Join(t.TempDir(), "bridge.id"), string(must(json.Marshal(map[string]any{
		"version": 1, "mspId": mspID, "type": "X.509", "credentials": map[string]string{"certificate": only("signcerts"), "privateKey": only("keystore")},
	}))), 0o600))
}

// A story has a real ledger of four validators, which foil runs.
type story struct {
	*testing.T
	network
	foil, dir string
	stop      func()
}

func (s *story) path(name string) string { return filepath.Join(s.dir, name) }

func (s *story) startLedger() {
	s.stop = serve(s.T, "ready", nil, s.foil, "dev", "--dir", s.path("dev"))
}

// env returns a member's settings, as NAME=VALUE.
func (s *story) env(member string) []string {
	return strings.Split(do(s.T, nil, "sh", "-c", `. "$0"; env | grep ^FOIL_`, s.path("dev/"+member+".env")), "\n")
}

func (s *story) as(member string, args ...string) string {
	s.Helper()
	return do(s.T, s.env(member), s.foil, args...)
}

// logged returns the file of a new message's receipt.
func (s *story) logged(name string) string {
	s.as("factory", "log", write(s.path(name), name, 0o600))
	return write(s.path(name+".receipt"), s.as("factory", "receipt", s.path(name)), 0o600)
}

func (s *story) settings(n int) settings {
	env := map[string]string{}
	for _, line := range s.env("auditor") {
		name, value, _ := strings.Cut(line, "=")
		env[name] = value
	}
	return settings{
		Profile: s.profiles[n], Identity: s.identities[n], Channel: standin.Channel, Chaincode: standin.Chaincode,
		URL: env["FOIL_URL"], Key: env["FOIL_KEY"], Trust: env["FOIL_TRUST"],
	}
}

func (s *story) args(n int, args ...string) []string {
	c := s.settings(n)
	if args[0] == "run" || args[0] == "verify" {
		args = append(args, "--evidence", s.path("evidence"))
	}
	return append(args, "--profile", c.Profile, "--identity", c.Identity, "--channel", c.Channel, "--url", c.URL, "--key", c.Key, "--trust", c.Trust)
}

// want runs foil-fabric as bridge n, and returns its standard output.
func (s *story) want(status int, text string, n int, args ...string) []byte {
	s.Helper()
	var stdout bytes.Buffer
	stderr := new(transcript)
	got := run(s.Context(), s.args(n, args...), nil, &stdout, stderr)
	s.Logf("foil-fabric %s: exit status %d\n%s%s", strings.Join(args, " "), got, stderr, &stdout)
	if got != status || !strings.Contains(stdout.String()+stderr.String(), text) {
		s.Fatalf("want exit status %d and %q", status, text)
	}
	return stdout.Bytes()
}

func tell(t *testing.T, start func(trustFile string) network) {
	s := &story{T: t, dir: t.TempDir(), foil: command(t, "../../../..", "foil")}
	s.startLedger()
	s.network = start(s.settings(0).Trust)
	a := &app{settings: s.settings(0)}
	direct := must(a.bridge(true))
	defer direct.Fabric.Close()

	s.want(statusNo, `"not-initialised"`, 0, "run", "--once", "--json")
	s.want(statusYes, "is now the witness", 0, "init")
	s.want(statusYes, "already", 1, "init")

	id := s.as("factory", "agreement", "offer", write(s.path("bins.yaml"), "topics: [factory/bins/#]\nto: recycler\npurpose: planning\nduration: 24h\n", 0o600))
	s.as("recycler", "agreement", "accept", id)
	first := s.logged("first")
	s.want(statusNo, "not-anchored", 1, "verify", first)
	var round bridge.Round
	must(0, json.Unmarshal(s.want(statusYes, `"agreements": 1`, 0, "run", "--once", "--json"), &round))
	s.want(statusYes, round.Anchor.Transaction, 1, "verify", first)
	mirrored := func() (a witness.Agreement) {
		_ = direct.Fabric.Query(t.Context(), &a, witness.GetAgreement, id) // a failure leaves it empty
		return a
	}
	if a := mirrored(); a.Status != contracts.AgreementActive || !strings.Contains(s.as("factory", "agreement", "show", "--json", id), a.Hash) {
		t.Fatalf("Fabric has %+v", a)
	}

	// Two bridges run through an outage, in which a validator leaves and the agreement ends.
	ctx, cancel := context.WithCancel(t.Context())
	var bridges sync.WaitGroup
	stopBridges := func() { cancel(); bridges.Wait() }
	defer stopBridges()
	restore, log := s.outage(), new(transcript)
	for n := range 2 {
		args := s.args(n, "run", "--every", "1s")
		bridges.Go(func() {
			if status := run(ctx, args, nil, log, log); status != statusYes {
				t.Errorf("bridge %d ended with exit status %d", n, status)
			}
		})
	}
	t.Cleanup(func() { t.Logf("the two bridges said:\n%s", log) })
	s.as("recycler", "agreement", "terminate", id)
	proposal := s.as("factory", "propose", "remove-node", "carrier")
	s.as("recycler", "vote", proposal, "yes")
	s.as("auditor", "vote", proposal, "yes")
	await(t, "a round to fail", func() bool { return strings.Contains(log.String(), "the round failed") })
	restore()
	await(t, "the termination and the handover", func() bool {
		var newest witness.Anchor
		_ = direct.Fabric.Query(t.Context(), &newest, witness.GetNewest) // likewise
		return newest.Handovers == 1 && mirrored().Status == contracts.AgreementTerminated
	})
	stopBridges()

	// Every validator goes back to a copy of its disk, and signs on from there.
	s.stop()
	do(t, nil, "cp", "-R", s.path("dev"), s.path("copy"))
	s.startLedger()
	erased := s.logged("erased")
	s.want(statusYes, "anchored", 0, "run", "--once")
	s.want(statusYes, "the ledger extends every anchor", 0, "verify", erased)
	s.stop()
	must(0, cmp.Or(os.RemoveAll(s.path("dev")), os.Rename(s.path("copy"), s.path("dev"))))
	s.startLedger()
	s.logged("instead")
	forged := s.logged("forged")
	s.as("factory", "verify", "--receipt", forged, s.path("forged"))

	a.settings = s.settings(0)
	s.wantRefused(direct, must(a.connect(direct)), must(receipt.Parse(must(os.ReadFile(forged)))))
	s.want(statusNo, "signed both", 1, "verify", forged)
	must(0, json.Unmarshal(s.want(statusNo, `"reported": true`, 0, "run", "--once", "--json"), &round))
	verdict := do(t, s.env("carrier"), command(t, "../../../..", "foil-verify"), round.Forks[0].Evidence)
	if t.Log("foil-verify:", verdict); !strings.Contains(verdict, "fork proved") {
		t.Error("foil-verify does not accept the evidence")
	}
	s.want(statusYes, "already has a fork", 1, "report", round.Forks[0].Evidence)
	s.want(statusNo, "shown by Fabric transaction", 1, "verify")
}

// wantRefused proposes a receipt's checkpoint with the best proof that its history has.
func (s *story) wantRefused(b *bridge.Bridge, client *api.Client, r *receipt.Receipt) {
	defer client.Close()
	ctx := s.Context()
	var newest witness.Anchor
	must(0, b.Fabric.Query(ctx, &newest, witness.GetNewest))
	_, c, err := receipt.Open(r, b.Trust)
	hashes := must(tree.Open(ctx, must(c, err).Size, c.Root, client.Replicas()[0]))
	step := witness.Step{After: newest.Size, Checkpoint: r.Checkpoint, Proof: must(hashes.ProveConsistency(ctx, newest.Size))}
	err = b.Fabric.Submit(ctx, new(any), nil, witness.Advance, string(must(strictjson.Marshal(step))))
	s.Log("proposing the second history:", err)
	if refusal, ok := errors.AsType[*witness.Refusal](err); !ok || refusal.Code != witness.NotAnExtension {
		s.Fatal("the chaincode does not refuse it as it should")
	}
}

func TestBadUsage(t *testing.T) {
	f := standin.Start(t, nil)
	trust := write(filepath.Join(t.TempDir(), "trust.json"), string(witnesstest.Found().Trust.Marshal()), 0o600)
	fabric := fmt.Sprint("--trust ", trust, " --profile ", f.Profile, " --identity ", f.MSP, " --channel audit")
	for line, want := range map[string]struct {
		status int
		text   string
	}{
		"":                                    {statusYes, "Exit status"},
		"help verify":                         {statusYes, "Example"},
		"--version --json":                    {statusYes, `"rules"`},
		"run --often":                         {statusUsage, "see: foil-fabric run --help"},
		"anchor":                              {statusUsage, "--help"},
		"init --trust=":                       {statusUsage, "FOIL_TRUST"},
		"run --every 999ms":                   {statusUsage, "at least 1s"},
		"run --url= " + fabric:                {statusUsage, "FOIL_URL"},
		"verify " + trust + " " + fabric:      {statusUsage, "not a receipt"},
		"report --json " + trust:              {statusUsage, `"bad-input"`},
		"init " + fabric + " --identity .":    {statusUsage, "neither an MSP folder"},
		"init " + fabric + " --profile -":     {statusUsage, "larger than the limit"},
		"init --json " + fabric:               {statusNo, `"not-approved"`},
		"init " + fabric + " --channel other": {statusNoAnswer, `joined the channel "other"`},
	} {
		out, stdin := new(transcript), bytes.NewReader(make([]byte, sdk.MaxProfile+1))
		if status := run(t.Context(), strings.Fields(line), stdin, out, out); status != want.status || !strings.Contains(out.String(), want.text) {
			t.Errorf("foil-fabric %s: want exit status %d and %q, got %d and:\n%s", line, want.status, want.text, status, out)
		}
	}
}
