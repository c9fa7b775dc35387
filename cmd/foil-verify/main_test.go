package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
)

const golden = "../../chain/receipt/testdata/v1"

func read(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func foilVerify(args []string, env map[string]string, stdin []byte) (status int, stdout, stderr string) {
	var out, talk strings.Builder
	status = run(args, func(name string) string { return env[name] }, bytes.NewReader(stdin), &out, &talk)
	return status, out.String(), talk.String()
}

func TestGoldenFiles(t *testing.T) {
	t.Chdir(golden)
	var cases []map[string]string
	if err := json.Unmarshal(read(t, "cases.json"), &cases); err != nil || len(cases) == 0 {
		t.Fatal("no cases:", err)
	}
	for _, c := range cases {
		args := []string{"--json", c["message"]}
		for _, flag := range []string{"trust", "receipt", "signature", "secret", "topic"} {
			if c[flag] != "" {
				args = append(args, "--"+flag, c[flag])
			}
		}
		status, stdout, stderr := foilVerify(args, nil, nil)
		if c["want"] == "unreadable" {
			if status != exitUsage || !strings.HasPrefix(stdout, `{"code":"bad-input",`) || !strings.HasPrefix(stderr, "foil-verify: bad-") {
				t.Errorf("%s: status %d, %q, %q", args, status, stdout, stderr)
			}
			continue
		}
		want := exitNo
		if c["want"] == "verified" || c["want"] == "logged-unsigned" {
			want = exitYes
		}
		var got struct{ Code, Subject string }
		if err := json.Unmarshal([]byte(stdout), &got); err != nil || status != want || got.Code != c["want"] || got.Subject != c["subject"] || stderr != "" {
			t.Errorf("%s: status %d, %q, %q; want %s", args, status, stdout, stderr, c["want"])
		}
	}
}

func TestCommandLine(t *testing.T) {
	t.Chdir(golden)
	env := map[string]string{"FOIL_TRUST": "genesis.trust", "FOIL_SECRET": "keyed.secret"}
	digest := fmt.Sprintf("%X", sha256.Sum256(read(t, "reading.json")))
	for _, c := range []struct {
		args   string
		stdin  []byte
		status int
		want   string
	}{
		{"--help", nil, exitYes, "Exit status"},
		{"--receipt good.receipt reading.jws", nil, exitYes, "  signer   factory/press-7, of member factory\n"},
		{"--receipt=good.receipt --topic factory.press-7.temperature -", read(t, "reading.jws"), exitYes, "verified: "},
		{"reading.jws --receipt -", read(t, "good.receipt"), exitYes, "verified: "},
		{"--receipt keyed.receipt reading.jws", nil, exitYes, "verified: "},
		{"--receipt gateway.receipt gateway.jws", nil, exitYes, "not the device"},
		{"--receipt detached.receipt --signature - reading.json", fmt.Appendf(nil, "\ufeff%s\r\n", read(t, "reading.sig")), exitYes, "verified: "},
		{"--receipt unsigned.receipt sha256:" + digest, nil, exitYes, "logged but unsigned: "},
		{"--receipt good.receipt bad-final-newline.jws", nil, exitNo, "an added final newline"},
		{"--receipt good.receipt --trust extended.trust reading.jws", nil, exitNo, "vouched only by retired validators: "},

		{"", nil, exitUsage, "name one message, not 0"},
		{"--receipt good.receipt a b", nil, exitUsage, "name one message, not 2"},
		{"--url x reading.jws", nil, exitUsage, "see foil-verify --help"},
		{"reading.jws", nil, exitUsage, "give --receipt"},
		{"--trust= --receipt good.receipt reading.jws", nil, exitUsage, "set FOIL_TRUST"},
		{"--receipt - -", nil, exitUsage, "only one input"},
		{"--receipt good.receipt missing\x1b[2J", nil, exitUsage, `missing\x1b[2J: `},
		{"--receipt genesis.trust reading.jws", nil, exitUsage, "genesis.trust: this is a trust file"},
		{"--receipt good.receipt --topic factory/# reading.jws", nil, exitUsage, "wildcard"},
		{"--receipt good.receipt sha256:00", nil, exitUsage, "64 hexadecimal digits"},
		{"--receipt detached.receipt --signature - reading.json", []byte("\n"), exitUsage, "the signature is empty"},
		{"--receipt detached.receipt --signature reading.sig sha256:" + digest, nil, exitUsage, "against a digest"},
	} {
		status, said, silent := foilVerify(strings.Fields(c.args), env, c.stdin)
		if c.status == exitUsage {
			said, silent = silent, said
		}
		if status != c.status || !strings.Contains(said, c.want) || silent != "" {
			t.Errorf("%q: status %d, %q and %q; want %d and %q", c.args, status, said, silent, c.status, c.want)
		}
	}
}

func TestRequireSignedRefusesAStrippedSignature(t *testing.T) {
	t.Chdir(golden)
	const stripped = "--require-signed --trust genesis.trust --receipt detached.receipt reading.json"
	for args, want := range map[string]int{stripped: exitNo, stripped + " --signature reading.sig": exitYes} {
		if status, stdout, stderr := foilVerify(strings.Fields(args), nil, nil); status != want {
			t.Errorf("%s: status %d, %q, %q", args, status, stdout, stderr)
		}
	}
}
