package offline

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A Finding is the verdict on a bundle or on the evidence of a fork.
type Finding struct {
	Code   receipt.Code      `json:"code"`
	Reason string            `json:"reason"`
	Bundle *evidence.Summary `json:"bundle,omitzero"`
	Fork   *evidence.Forked  `json:"fork,omitzero"`
}

// ForkProved is not [receipt.Verified], so that no script takes a fork for good news.
const ForkProved receipt.Code = "fork-proved"

// OK reports whether the evidence proves what it claims.
func (f Finding) OK() bool { return f.Bundle != nil || f.Fork != nil }

// VerifyEvidence judges in.Message as a bundle's directory or a fork's file. An error
// means that something could not be read, so that there is no verdict either way.
func (in Inputs) VerifyEvidence() (Finding, error) {
	if err := in.checkStdin(); err != nil {
		return Finding{}, err
	}
	verify, err := in.readEvidence()
	if err != nil {
		return Finding{}, err
	}
	trust, err := ReadTrust(in.Trust, in.Stdin)
	if err != nil {
		return Finding{}, err
	}
	f, err := verify(trust)
	if refusal, ok := errors.AsType[*receipt.Error](err); ok {
		return Finding{Code: refusal.Code, Reason: refusal.Error()}, nil
	} else if err != nil {
		return Finding{}, fmt.Errorf("%s: %w", nameOf(in.Message), err)
	}
	return f, nil
}

func (in Inputs) readEvidence() (verify func(*receipt.Trust) (Finding, error), _ error) {
	if info, err := os.Stat(in.Message); err == nil && info.IsDir() {
		return func(trust *receipt.Trust) (Finding, error) {
			s, err := evidence.Verify(os.DirFS(in.Message), trust)
			if err != nil {
				return Finding{}, err
			}
			return BundleFinding(s), nil
		}, nil
	}
	if name := filepath.Base(in.Message); name == evidence.ManifestFile || name == evidence.ReportFile || strings.HasSuffix(name, ".zip") {
		return nil, errors.New("a bundle is verified as a whole: name its folder, unpacked")
	}
	fork, err := parseFile(in.Message, in.Stdin, 2*receipt.MaxFileSize, evidence.ParseFork)
	if err != nil {
		return nil, fmt.Errorf("no receipt: give --receipt FILE for a message; `foil receipt` fetches one\nnor is it a bundle's folder or the evidence of a fork: %w", err)
	}
	return func(trust *receipt.Trust) (Finding, error) {
		f, err := fork.Verify(trust)
		reason := fmt.Sprintf("fork proved: a quorum signed two histories, which differ within their first %d entries", f.Shorter)
		return Finding{Code: ForkProved, Reason: reason, Fork: &f}, err
	}, nil
}

// BundleFinding returns the verdict on a sound bundle.
func BundleFinding(s *evidence.Summary) Finding {
	return Finding{Code: receipt.Verified, Reason: "verified: every entry of the bundle is on the ledger, and the report is true to them", Bundle: s}
}

// Print writes the finding: as JSON, or its reason and then a line for each fact.
func (f Finding) Print(w io.Writer, asJSON bool) error {
	text := f.describe()
	if asJSON {
		var err error
		if text, err = strictjson.MarshalIndent(f); err != nil {
			return err
		}
	}
	_, err := w.Write(text)
	return err
}

func (f Finding) describe() []byte {
	text := []byte(Printable(f.Reason) + "\n")
	fact := func(name, format string, args ...any) {
		text = fmt.Appendf(text, "  %-12s %s\n", name, Printable(fmt.Sprintf(format, args...)))
	}
	if b := f.Bundle; b != nil {
		fact("entries", "%d; keys %d; agreements %d", b.Entries, b.Keys, b.Agreements)
		for _, c := range b.Selection.Conditions() {
			fact("condition", "%s %s", c[0], c[1])
		}
		fact("completeness", "%s", b.Completeness())
		fact("checkpoint", "%d entries, signed at %s by %s", b.Size, stamp(b.Signed), strings.Join(b.Validators, ", "))
		fact("ledger", "%s", b.Ledger)
	}
	if k := f.Fork; k != nil {
		fact("checkpoints", "of %d and of %d entries", k.Shorter, k.Longer)
		if len(k.SignedBoth) > 0 {
			fact("signed both", "%s", strings.Join(k.SignedBoth, ", "))
		}
		if k.Retired {
			fact("note", "the signers of one have since handed over, and their keys may have been misused afterwards")
		}
		fact("ledger", "%s", k.Ledger)
	}
	return text
}
