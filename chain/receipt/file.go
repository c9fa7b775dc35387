package receipt

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

// MaxFileSize is the most bytes that a receipt or a trust file may have. It
// leaves room for some thousands of handovers.
const MaxFileSize = 16 << 20

// maxProof is the most hashes that a proof in a log of 2^63 entries can have.
const maxProof = 64

// A format is a kind of file: what it calls itself and what people call it.
type format struct{ id, name string }

var (
	receiptFormat = format{"foil-receipt", "receipt"}
	trustFormat   = format{"foil-trust", "trust file"}
)

const formatVersion = "1"

func (f format) String() string { return f.id + "/" + formatVersion }

// The types that end in JSON are the files' exact shapes. They differ from the
// public types in telling a missing index from zero, and in reading base64 strictly.
type (
	receiptJSON struct {
		Format string `json:"format"`
		provedJSON
		Checkpoint  string         `json:"checkpoint"`
		Key         *provedJSON    `json:"key,omitempty"`
		Handovers   []handoverJSON `json:"handovers,omitempty"`
		Consistency []binary       `json:"consistency,omitempty"`
	}
	trustJSON struct {
		Format    string         `json:"format"`
		Ledger    string         `json:"ledger"`
		Genesis   binary         `json:"genesis"`
		Handovers []handoverJSON `json:"handovers,omitempty"`
	}
	provedJSON struct {
		Index *uint64  `json:"index"`
		Entry binary   `json:"entry"`
		Proof []binary `json:"proof"`
	}
	handoverJSON struct {
		provedJSON
		Checkpoint string `json:"checkpoint"`
	}
)

// Parse reads a receipt, as JSON or as a C2SP tlog-proof, also one that an editor
// or Windows has saved again. It checks the form and proves nothing.
func Parse(data []byte) (*Receipt, error) {
	text, err := receiptFormat.clean(data)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(text, []byte(tlogProofPrefix)) {
		return parseTlogProof(string(text))
	}
	var file receiptJSON
	if err := receiptFormat.decode(text, &file); err != nil {
		return nil, err
	}
	r, err := file.receipt()
	if err != nil {
		return nil, receiptFormat.damaged(err)
	}
	return r, nil
}

// Marshal returns the receipt's file. It is pure ASCII, so no code page harms it.
func (r *Receipt) Marshal() []byte {
	file := receiptJSON{
		Format: receiptFormat.String(), provedJSON: r.file(), Checkpoint: r.Checkpoint,
		Handovers: handoversFile(r.Handovers), Consistency: hashesFile(r.Consistency),
	}
	if r.Key != nil {
		file.Key = new(r.Key.file())
	}
	return encode(file)
}

// MarshalJSON makes a receipt inside another document the same as its file.
func (r Receipt) MarshalJSON() ([]byte, error) { return r.Marshal(), nil }

// UnmarshalJSON is [Parse].
func (r *Receipt) UnmarshalJSON(data []byte) error {
	parsed, err := Parse(data)
	if err == nil {
		*r = *parsed
	}
	return err
}

// ParseTrust reads a trust file, also one that an editor or Windows has saved
// again, and checks each handover in it.
func ParseTrust(data []byte) (*Trust, error) {
	text, err := trustFormat.clean(data)
	if err != nil {
		return nil, err
	}
	var file trustJSON
	if err := trustFormat.decode(text, &file); err != nil {
		return nil, err
	}
	t, err := file.trust()
	if err != nil {
		return nil, trustFormat.damaged(err)
	}
	return t, nil
}

// Marshal returns the trust file. It is pure ASCII, so no code page harms it.
func (t *Trust) Marshal() []byte {
	return encode(trustJSON{
		Format: trustFormat.String(), Ledger: t.ledger, Genesis: t.genesisEntry, Handovers: handoversFile(t.Handovers()),
	})
}

func (f format) clean(data []byte) ([]byte, error) {
	if len(data) > MaxFileSize {
		return nil, fmt.Errorf("a %s has at most %d bytes, and this has %d", f.name, MaxFileSize, len(data))
	}
	text, err := textfile.Clean(data)
	if err != nil {
		return nil, fmt.Errorf("not a %s: %w", f.name, err)
	}
	if text = bytes.Trim(text, " \t\n"); len(text) == 0 {
		return nil, fmt.Errorf("not a %s: it is empty", f.name)
	}
	return text, nil
}

var (
	formatMember = regexp.MustCompile(`"format"\s*:\s*"(foil-receipt|foil-trust)\\?/([1-9][0-9]{0,8})"`)
	policyQuorum = regexp.MustCompile(`(?m)^quorum \S+$`)
)

// decode reads text into file, whose format member it checks.
func (f format) decode(text []byte, file interface{ format() string }) error {
	err := strictjson.Unmarshal(text, file)
	if err == nil && file.format() == f.String() {
		return nil
	}
	// The file is refused. What follows only looks for the most useful thing to
	// say, which is why it may be lax, and works on a file that is cut short.
	claim := formatMember.FindSubmatch(text)
	switch {
	case claim != nil && string(claim[1]) != f.id && f == receiptFormat:
		return errors.New("this is a trust file, not a receipt; `foil receipt` prints a message's receipt")
	case claim != nil && string(claim[1]) != f.id, bytes.HasPrefix(text, []byte(tlogProofPrefix)):
		return errors.New("this is a receipt, not a trust file; the trust file comes from the ledger's founders")
	case claim == nil && policyQuorum.Match(text):
		return fmt.Errorf("this is a tlog-policy, which is only for other tools, not a %s", f.name)
	case claim == nil:
		return fmt.Errorf("not a %s: that is JSON with \"format\": %q", f.name, f)
	case string(claim[2]) != formatVersion:
		return f.newer(string(claim[2]))
	case err == nil:
		err = fmt.Errorf("its format must be %q", f)
	}
	return f.damaged(err)
}

func (f format) newer(version string) error {
	return fmt.Errorf("the %s has format %s: %w; upgrade this program", f.name, version, entry.ErrNewer)
}

func (f format) damaged(cause error) error {
	if errors.Is(cause, entry.ErrNewer) {
		return fmt.Errorf("the %s's %w; upgrade this program", f.name, cause)
	}
	return fmt.Errorf("damaged %s: %w", f.name, cause)
}

func (f *receiptJSON) format() string { return f.Format }
func (f *trustJSON) format() string   { return f.Format }

func (f *receiptJSON) receipt() (r *Receipt, err error) {
	if f.Checkpoint == "" {
		return nil, errors.New("the checkpoint is missing")
	}
	r = &Receipt{Checkpoint: f.Checkpoint}
	if r.Proved, err = f.proved(); err != nil {
		return nil, err
	}
	if f.Key != nil {
		key, err := f.Key.proved()
		if err != nil {
			return nil, fmt.Errorf("key: %w", err)
		}
		r.Key = &key
	}
	if r.Handovers, err = handovers(f.Handovers); err != nil {
		return nil, err
	}
	if r.Consistency, err = hashes(f.Consistency); err != nil {
		return nil, fmt.Errorf("consistency: %w", err)
	}
	return r, nil
}

func (f *trustJSON) trust() (*Trust, error) {
	// The name is compared first, so that damage is not mistaken for anything else.
	if !bytes.HasSuffix([]byte(f.Ledger), fmt.Appendf(nil, "/%x", entry.LeafHash(f.Genesis))) {
		return nil, errors.New("its genesis does not have the hash in its ledger's name")
	}
	t, err := NewTrust(f.Genesis)
	if err != nil {
		return nil, err
	}
	if t.ledger != f.Ledger {
		return nil, fmt.Errorf("its genesis is of ledger %s, not the one that it names", t.ledger)
	}
	all, err := handovers(f.Handovers)
	if err != nil {
		return nil, err
	}
	t, failure := (&Verifier{trust: t}).extend(all)
	switch {
	case failure == nil:
		return t, nil
	case failure.Code == NewerFormat:
		return nil, fmt.Errorf("handovers: %w", entry.ErrNewer)
	}
	return nil, errors.New(failure.Detail)
}

func (f *provedJSON) proved() (Proved, error) {
	switch {
	case f.Index == nil:
		return Proved{}, errors.New("the index is missing")
	case len(f.Entry) == 0:
		return Proved{}, errors.New("the entry is missing")
	case len(f.Entry) > entry.MaxSize:
		return Proved{}, fmt.Errorf("the entry has %d bytes; the limit is %d", len(f.Entry), entry.MaxSize)
	}
	path, err := hashes(f.Proof)
	return Proved{Index: *f.Index, Entry: f.Entry, Proof: path}, err
}

func handovers(file []handoverJSON) (all []Handover, _ error) {
	for i, h := range file {
		p, err := h.proved()
		if err != nil {
			return nil, fmt.Errorf("handover %d: %w", i+1, err)
		}
		all = append(all, Handover{Proved: p, Checkpoint: h.Checkpoint})
	}
	return all, nil
}

func hashes(file []binary) (path [][]byte, _ error) {
	if len(file) > maxProof {
		return nil, fmt.Errorf("the proof has %d hashes; the limit is %d", len(file), maxProof)
	}
	for i, hash := range file {
		if len(hash) != 32 {
			return nil, fmt.Errorf("hash %d of the proof has %d bytes, not 32", i+1, len(hash))
		}
		path = append(path, hash)
	}
	return path, nil
}

func (p *Proved) file() provedJSON {
	return provedJSON{Index: &p.Index, Entry: p.Entry, Proof: hashesFile(p.Proof)}
}

func handoversFile(all []Handover) (file []handoverJSON) {
	for _, h := range all {
		file = append(file, handoverJSON{provedJSON: h.file(), Checkpoint: h.Checkpoint})
	}
	return file
}

func hashesFile(path [][]byte) []binary {
	file := make([]binary, len(path))
	for i, hash := range path {
		file[i] = hash
	}
	return file
}

// encode returns a file as indented JSON with every non-ASCII character escaped.
func encode(file any) []byte {
	text, _ := json.MarshalIndent(file, "", "  ") // these types always encode
	ascii := make([]byte, 0, len(text)+64)
	for _, r := range string(text) {
		if r < utf8.RuneSelf {
			ascii = append(ascii, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return append(ascii, '\n')
}

// binary is bytes that have exactly one spelling in base64.
type binary []byte

func (b binary) MarshalText() ([]byte, error) { return base64.StdEncoding.AppendEncode(nil, b), nil }

func (b *binary) UnmarshalText(text []byte) error {
	decoded, err := base64.StdEncoding.Strict().AppendDecode(nil, text)
	if err != nil || base64.StdEncoding.EncodedLen(len(decoded)) != len(text) {
		return errors.New("it is not base64")
	}
	*b = decoded
	return nil
}
