// Package checkpoint writes, signs and checks the ledger's C2SP checkpoints:
//
//	dev/5f0c…
//	20852163
//	CsUYapGGPo4dkMgIAUqom/Xajj7h2fB2MPA3j2jxq2I=
//
//	— factory BASE64(key id, time, cosignature)
//	— dev/5f0c… BASE64(key id, signature)
//
// Validators cosign under their own names. The serving node signs under the
// ledger's name for the sake of stock tools; that line never counts for a quorum.
package checkpoint

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// MaxSize bounds a signed checkpoint: room for a full roster's signatures.
const MaxSize = 16 << 10

// A Tree is what a checkpoint states.
type Tree struct {
	Ledger string
	Size   uint64
	Root   [32]byte
}

// Text returns the lines that are signed.
func (t Tree) Text() string {
	return fmt.Sprintf("%s\n%d\n%s\n", t.Ledger, t.Size, base64.StdEncoding.EncodeToString(t.Root[:]))
}

// Note returns the checkpoint with the given signatures.
func (t Tree) Note(signatures ...note.Signature) []byte {
	signed := []byte(t.Text() + "\n")
	for _, s := range signatures {
		signed = fmt.Appendf(signed, "— %s %s\n", s.Name, s.Base64)
	}
	return signed
}

// Split takes a signed checkpoint apart and checks no signature. Its results are
// claims, good only for choosing the [Signers] that will check them.
func Split(signed []byte) (Tree, []note.Signature, error) {
	if len(signed) > MaxSize {
		return Tree{}, nil, fmt.Errorf("the checkpoint has %d bytes; the limit is %d", len(signed), MaxSize)
	}
	_, err := note.Open(signed, note.VerifierList())
	unverified, ok := errors.AsType[*note.UnverifiedNoteError](err)
	if !ok {
		return Tree{}, nil, fmt.Errorf("the checkpoint is not a signed note: %w", err)
	}
	tree, err := parseText(unverified.Note.Text)
	return tree, unverified.Note.UnverifiedSigs, err
}

// parseText accepts only what Text writes, so there are no extension lines.
func parseText(text string) (Tree, error) {
	if lines := strings.Split(text, "\n"); len(lines) == 4 {
		size, sizeErr := strconv.ParseUint(lines[1], 10, 64)
		root, rootErr := base64.StdEncoding.DecodeString(lines[2])
		if sizeErr == nil && rootErr == nil && len(root) == 32 && size > 0 && size <= math.MaxInt64 {
			if t := (Tree{Ledger: lines[0], Size: size, Root: [32]byte(root)}); t.Text() == text {
				return t, nil
			}
		}
	}
	return Tree{}, errors.New("the checkpoint's text is not a ledger's name, a size and a root hash")
}
