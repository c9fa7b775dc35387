package tlsfile

import (
	"strings"
	"testing"
)

func TestAKeyInPlaceOfItsFileIsNotRepeated(t *testing.T) {
	const key = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----"
	for _, files := range [][3]string{{key, "", ""}, {"", key, ""}, {"", "", key}, {"", "client.pem", key}} {
		if _, err := Read(files[0], files[1], files[2]); err == nil || strings.Contains(err.Error(), "c2VjcmV0") || !strings.Contains(err.Error(), "file's name") {
			t.Errorf("got %v", err)
		}
	}
}
