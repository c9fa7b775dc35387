package api_test

import (
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

func TestClientFromEnv(t *testing.T) {
	ledger, dir := ledgertest.Start(t, 1), t.TempDir()
	env := ledger.Env("factory")
	locked, passphrase := filepath.Join(dir, "locked.key"), filepath.Join(dir, "passphrase")
	_, private, _ := ed25519.GenerateKey(nil)
	if err := keyfile.Write(locked, private, []byte("open sesame")); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(passphrase, []byte("\ufeffopen sesame\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ settings, mention string }{
		{"FOIL_URL=", "FOIL_URL is not set"},
		{"FOIL_KEY=", "FOIL_KEY is not set"},
		{"FOIL_TRUST=" + passphrase, "FOIL_TRUST: "},
		{`FOIL_KEY={"kty":"OKP","d":"hunter2"}`, "holds a key"},
		{"FOIL_KEY=" + locked, "FOIL_PASSPHRASE_FILE"},
		{"FOIL_KEY=" + locked + ";FOIL_PASSPHRASE_FILE=" + passphrase, ""},
		{"FOIL_TLS_CA=" + passphrase, "no PEM certificate"},
		{"FOIL_URL=http://node.invalid", "plain HTTP"}, // No node is contacted.
		{"FOIL_URL=http://node.invalid;FOIL_ALLOW_PLAIN_HTTP=Yes", ""},
		{"FOIL_ALLOW_PLAIN_HTTP=maybe", "true or false"},
		{"FOIL_URL=" + env["FOIL_URL"] + ", " + env["FOIL_URL"], ""},
	} {
		for _, name := range []string{"URL", "KEY", "TRUST", "PASSPHRASE_FILE", "TLS_CA", "TLS_CERT", "TLS_KEY", "ALLOW_PLAIN_HTTP"} {
			t.Setenv("FOIL_"+name, env["FOIL_"+name])
		}
		for setting := range strings.SplitSeq(c.settings, ";") {
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)
		}
		_, err := api.NewClientFromEnv()
		if text := fmt.Sprint(err); (err == nil) != (c.mention == "") || !strings.Contains(text, c.mention) || strings.Contains(text, "hunter2") {
			t.Errorf("%s: got %v, want a word on %q", c.settings, err, c.mention)
		}
	}
	client, err := api.NewClientFromEnv()
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if self, err := client.Self(t.Context()); err != nil || self.Subject != "factory" {
		t.Errorf("the caller is %+v: %v", self, err)
	}
}
