package receipt

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const tlogProofPrefix = "c2sp.org/tlog-proof@v"

// TlogProof returns the receipt as a C2SP tlog-proof, with the entry as its extra
// data. That format has no place for the key, handovers or a consistency proof,
// so it proves that the entry was logged but not who signed the message.
func (r *Receipt) TlogProof() []byte {
	b64 := base64.StdEncoding.EncodeToString
	text := fmt.Appendf(nil, "%s1\nextra %s\nindex %d\n", tlogProofPrefix, b64(r.Entry), r.Index)
	for _, hash := range r.Proof {
		text = fmt.Appendf(text, "%s\n", b64(hash))
	}
	return fmt.Appendf(text, "\n%s", r.Checkpoint)
}

// maxTlogProof is more than the largest entry, proof and checkpoint need.
const maxTlogProof = 128 << 10

// parseTlogProof takes text that begins with tlogProofPrefix and has been trimmed.
func parseTlogProof(text string) (*Receipt, error) {
	if len(text) > maxTlogProof {
		return nil, fmt.Errorf("a tlog-proof has at most %d bytes, and this has %d", maxTlogProof, len(text))
	}
	// No line of a proof or a checkpoint begins or ends in a space, so taking off
	// those that an editor or a terminal added cannot change what was signed.
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.Trim(line, " \t")
	}
	version := strings.TrimPrefix(lines[0], tlogProofPrefix)
	if n, err := strconv.Atoi(version); err == nil && n > 1 {
		return nil, receiptFormat.newer("tlog-proof@v" + version)
	}
	if version != "1" {
		return nil, receiptFormat.damaged(fmt.Errorf("its first line must be %s1", tlogProofPrefix))
	}
	r, err := readTlogProof(lines[1:])
	if err != nil {
		return nil, receiptFormat.damaged(err)
	}
	return r, nil
}

func readTlogProof(lines []string) (*Receipt, error) {
	blank := slices.Index(lines, "")
	if blank < 2 {
		return nil, errors.New("a tlog-proof needs an extra line with the entry, an index line, the proof, an empty line and the checkpoint")
	}
	file := receiptJSON{Checkpoint: strings.Join(lines[blank+1:], "\n") + "\n"}
	extra, ok := strings.CutPrefix(lines[0], "extra ")
	if !ok || file.Entry.UnmarshalText([]byte(extra)) != nil {
		return nil, errors.New(`line 2 must be "extra" and the entry in base64`)
	}
	index, err := strconv.ParseUint(strings.TrimPrefix(lines[1], "index "), 10, 64)
	if err != nil || lines[1] != fmt.Sprint("index ", index) {
		return nil, errors.New(`line 3 must be "index" and a number`)
	}
	file.Index, file.Proof = &index, make([]binary, blank-2)
	for i, line := range lines[2:blank] {
		if err := file.Proof[i].UnmarshalText([]byte(line)); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+4, err)
		}
	}
	return file.receipt()
}
