package server_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/pki"
)

func TestTheManualsPythonClient(t *testing.T) {
	python := testneed.Program(t, "/usr/bin/python3", "python3-jwcrypto")
	if exec.Command(python, "-c", "import jwcrypto").Run() != nil {
		testneed.Missing(t, "Python's jwcrypto", "python3-jwcrypto")
	}
	r := newRig(t)
	private := must(pki.GenerateKey("EdDSA"))
	must(r.as("recycler").RegisterKey(t.Context(), "recycler/script", must(pki.NewSigner(private))))
	press := must(pki.NewSigner(must(pki.GenerateKey("ES256"))))
	must(r.as("factory").RegisterKey(t.Context(), "factory/press", press))
	// The claim is long enough to need a length of two bytes.
	on := "factory/" + strings.Repeat("long", 30)
	message := signed(press, on, pki.NewRunID(), 1)

	_, program, _ := strings.Cut(string(must(os.ReadFile("../../docs/api.md"))), "```python")
	program, _, _ = strings.Cut(program, "```")
	dir := t.TempDir()
	for name, data := range map[string][]byte{
		"client.py": []byte(program), "trust": r.Trust().Marshal(), "message": message,
		"key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))}),
	} {
		must(0, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	run := func() (string, error) {
		cmd := exec.CommandContext(t.Context(), python, "client.py", r.url, "trust", "key", "message", on, "factory/press")
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "no_proxy=*")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	out, err := run()
	if err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	logged := must(r.as("factory").Receipt(t.Context(), receipt.Message{Digest: &seen(on, message).Digest, Topic: on}, api.Observer("recycler/script")))
	if want := fmt.Sprintf("caller: recycler/script\nlogged: %d\npayload: {\"fill\":0.5}\n", logged.Index); out != want {
		t.Errorf("got:\n%swant:\n%s", out, want)
	}

	must(r.as("factory").RevokeKey(t.Context(), press.ID(), ""))
	if out, err := run(); err == nil || !strings.Contains(out, "logged:") || strings.Contains(out, "payload: {") {
		t.Errorf("with the signer's key revoked: %v\n%s", err, out)
	}
}
