package server_test

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// The tree is rebuilt from the served entries by transparency-dev/merkle, and all
// else that is served must agree with it.
func TestTilesAndProofsAgreeWithAnIndependentTree(t *testing.T) {
	r := newRig(t)
	auditor, token := r.as("auditor"), r.token(r.Admin("auditor"))
	var claims []entry.Claim
	for i := range 600 {
		claims = append(claims, seen("factory/line", fmt.Append(nil, i)))
	}
	r.log(auditor, claims...)
	head := must(auditor.Checkpoint(t.Context()))

	tree := testonly.New(rfc6962.DefaultHasher)
	var roots []byte
	for n := uint64(0); n*256 < head.Size; n++ {
		path, width := fmt.Sprintf("%03d", n), min(256, head.Size-n*256)
		if width < 256 {
			path += fmt.Sprint(".p/", width)
		}
		subtree, hashes := testonly.New(rfc6962.DefaultHasher), []byte(nil)
		for bundle := r.call(token, "/tile/entries/"+path, nil).body; len(bundle) > 0; {
			end := 2 + int(binary.BigEndian.Uint16(bundle))
			tree.AppendData(bundle[2:end])
			subtree.AppendData(bundle[2:end])
			hashes, bundle = append(hashes, rfc6962.DefaultHasher.HashLeaf(bundle[2:end])...), bundle[end:]
		}
		if !bytes.Equal(r.call(token, "/tile/0/"+path, nil).body, hashes) {
			t.Errorf("tile 0/%s is not the hashes of its entries", path)
		}
		if width == 256 {
			roots = append(roots, subtree.Hash()...)
		}
	}
	if !bytes.Equal(r.call(token, "/tile/1/000.p/2", nil).body, roots) {
		t.Error("tile 1/000 is not the roots of the tiles below it")
	}
	if tree.Size() != head.Size || !bytes.Equal(tree.Hash(), head.Root[:]) {
		t.Fatal("the entries do not lead to the checkpoint")
	}
	for _, i := range []uint64{1, 255, 256, 511, head.Size - 1} {
		if err := proof.VerifyInclusion(rfc6962.DefaultHasher, i, head.Size, tree.LeafHash(i), must(auditor.ReceiptAt(t.Context(), i)).Proof, tree.Hash()); err != nil {
			t.Errorf("inclusion of %d: %v", i, err)
		}
		var served struct{ Proof [][]byte }
		must(0, json.Unmarshal(r.call(token, fmt.Sprintf("/v1/consistency?older=%d&newer=%d", i, head.Size), nil).body, &served))
		if err := proof.VerifyConsistency(rfc6962.DefaultHasher, i, head.Size, served.Proof, tree.HashAt(i), tree.Hash()); err != nil {
			t.Errorf("consistency from %d: %v", i, err)
		}
	}
}

func TestBackupAndMetrics(t *testing.T) {
	r := newRig(t)
	r.log(r.as("factory"), seen("factory/line", nil), seen("factory/line", nil))
	var backup bytes.Buffer
	must(0, r.as("factory").Backup(t.Context(), &backup))
	files := 0
	for archive := tar.NewReader(&backup); ; files++ {
		if _, err := archive.Next(); err == io.EOF {
			break
		} else if err != nil {
			t.Fatal(err)
		}
	}
	if files == 0 {
		t.Error("the backup is empty")
	}

	metrics := string(r.call(r.token(r.Admin("carrier")), "/v1/metrics", nil).body)
	for _, line := range []string{
		fmt.Sprintf("foil_log_entries %d\n", r.Node(0).Status().Size),
		"foil_api_claims_total 2\n", `foil_api_requests_total{operation="submit-batch",status="200"} 1`, "go_goroutines",
	} {
		if !strings.Contains(metrics, line) {
			t.Errorf("the metrics lack %q", line)
		}
	}
}
