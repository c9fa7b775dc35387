package abe

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The files in testdata/v1 are frozen: whatever was sealed once must always open.
func golden(name string) []byte { return must(os.ReadFile(filepath.Join("testdata", "v1", name))) }

func TestGoldenFiles(t *testing.T) {
	master := must(ParseMaster(golden(MasterFile)))
	if !bytes.Equal(master.PEM(), golden(MasterFile)) || !bytes.Equal(master.Public().PEM(), golden(PublicFile)) {
		t.Error("the parameters are written in another way")
	}
	wrapped := must(ParseWrapped(golden("wrapped.bin")))
	for _, key := range []*Key{must(ParseKey(golden("admin.key"))), must(master.NewKey(testHolder, "agreement 42, epoch 1"))} {
		opening := must(key.Unwrap(wrapped))
		message := must(opening.Open(nil, testTopic, golden("message.bin")))
		document, _, err := OpenFields(testTopic, golden("fields.json"), func(ID) (*OpeningKey, error) { return opening, nil })
		var file strings.Builder
		must(0, key.Decrypt(&file, bytes.NewReader(golden("file.bin"))))
		if string(message) != `{"celsius":21.5}` || string(document) != `{"city":"Istanbul","celsius":21.5}` || err != nil || file.String() != "A sealed file.\n" {
			t.Errorf("opened %s, %s (%v) and %q", message, document, err, &file)
		}
	}
}

// This follows the package comment, with none of the package's code past CIRCL.
func TestGoldenFilesFollowTheSpecification(t *testing.T) {
	aead := func(wrapped []byte) cipher.AEAD {
		rest := wrapped[4:]
		for range 3 {
			rest = rest[3+binary.BigEndian.Uint32(append([]byte{0}, rest[:3]...)):]
		}
		secret, sum := must(must(ParseKey(golden("admin.key"))).key.Decrypt(rest[3 : len(rest)-16]))[:32], sha256.Sum256(wrapped)
		return must(cipher.NewGCM(must(aes.NewCipher(must(hkdf.Key(sha256.New, secret, sum[:], "counterfoil sealing 1", 32))))))
	}
	message, sum := golden("message.bin"), sha256.Sum256(golden("wrapped.bin"))
	nonce, bound := slices.Concat(make([]byte, 4), message[20:28]), slices.Concat(message[:28], []byte("\x00\x00\x00\x0ffactory/weather"))
	if _, err := aead(golden("wrapped.bin")).Open(nil, nonce, message[28:], bound); err != nil || string(message[:20]) != "\xf5S\x01m"+string(sum[:16]) {
		t.Errorf("the message: %v", err)
	}
	file := golden("file.bin")
	body := 8 + binary.BigEndian.Uint32(file[4:])
	if _, err := aead(file[8:body]).Open(nil, append(make([]byte, 11), 1), file[body:], []byte("\xf5S\x01f")); err != nil {
		t.Errorf("the file: %v", err)
	}
}

func TestKeyFilesAsEditorsSaveThem(t *testing.T) {
	text := string(golden("admin.key"))
	utf16 := []byte{0xff, 0xfe}
	for _, b := range []byte(text) {
		utf16 = append(utf16, b, 0)
	}
	for _, saved := range []string{"\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), "  " + strings.ReplaceAll(text, "\n", "\n  "), strings.TrimSpace(text), string(utf16)} {
		if key, err := ParseKey([]byte(saved)); err != nil || string(key.PEM()) != text {
			t.Errorf("%.40q: %v", saved, err)
		}
	}
	for want, data := range map[string]string{
		"this is a master key, not an attribute key":  string(golden(MasterFile)),
		"this is a sealed file, not an attribute key": string(golden("file.bin")),
		"this is not an attribute key":                "",
		"version 2":                                   "\xf5S\x02k",
		"this is an attribute key, but it is damaged": text[:len(text)/2],
		"damaged": text[:900] + strings.ToLower(text[900:930]) + text[930:],
	} {
		_, err := ParseKey([]byte(data))
		wantError(t, err, nil, want)
	}
}

// use puts a record, with CIRCL's bytes in place of its last field and a good checksum,
// to all its uses.
func use(k kind, circl []byte) error {
	record, n := map[kind]string{kindPublic: PublicFile, kindMaster: MasterFile, kindKey: "admin.key", kindWrapped: "wrapped.bin"}[k], 2
	if k == kindKey || k == kindWrapped {
		n = 4
	}
	fields := must(k.decodeFile(golden(record), n))
	fields[n-1] = circl
	data := k.encode(fields...)
	keyFile, wrappedFile := golden("admin.key"), golden("wrapped.bin")
	switch k {
	case kindPublic:
		public, err := ParsePublic(data)
		if err == nil {
			_, err = public.NewDataKey(nil, "a grant")
		}
		return err
	case kindMaster:
		master, err := ParseMaster(data)
		if err == nil {
			_, err = master.NewKey(testHolder[:1], "")
		}
		return err
	case kindKey:
		keyFile = data
	default:
		wrappedFile = data
	}
	key, err := ParseKey(keyFile)
	if err != nil {
		return err
	}
	wrapped, err := ParseWrapped(wrappedFile)
	if err == nil {
		_, err = key.Unwrap(wrapped)
	}
	return err
}

func circlParts() map[kind][]byte {
	return map[kind][]byte{
		kindPublic:  must(kindPublic.decodeFile(golden(PublicFile), 2))[1],
		kindMaster:  must(kindMaster.decodeFile(golden(MasterFile), 2))[1],
		kindKey:     must(kindKey.decodeFile(golden("admin.key"), 4))[3],
		kindWrapped: must(kindWrapped.decode(golden("wrapped.bin"), 4))[3],
	}
}

// CIRCL reads a matrix of any shape, and panics when it comes to multiply.
func TestMisshapenMatricesAreDamage(t *testing.T) {
	// Each ends in the rows and columns of one matrix.
	shapes := map[kind]string{kindPublic: "\x04\x00\x02\x00", kindMaster: "\x03\x00\x02\x00", kindKey: "\x44\x02\x03\x00\x01\x00", kindWrapped: "\x04\x03\x04\x00\x01\x00"}
	for k, good := range circlParts() {
		if err := use(k, good); err != nil {
			t.Fatalf("%s: %v", k, err)
		}
		end := bytes.Index(good, []byte(shapes[k])) + len(shapes[k])
		transposed := slices.Concat(good[:end-4], good[end-2:end], good[end-4:end-2], good[end:])
		for _, bad := range [][]byte{transposed, nil, good[:len(good)/2], make([]byte, MaxEncoded)} {
			wantError(t, use(k, bad), ErrDamaged, "")
		}
	}
}

func FuzzCIRCLParts(f *testing.F) {
	for k, good := range circlParts() {
		f.Add(byte(k), good)
	}
	f.Fuzz(func(t *testing.T, k byte, circl []byte) {
		if strings.ContainsRune("pskw", rune(k)) {
			if err := use(kind(k), circl); err != nil {
				wantError(t, err, ErrDamaged, "")
			}
		}
	})
}

func FuzzFormats(f *testing.F) {
	for _, file := range must(os.ReadDir(filepath.Join("testdata", "v1"))) {
		f.Add(golden(file.Name()))
	}
	key := must(ParseKey(golden("admin.key")))
	opening := must(key.Unwrap(must(ParseWrapped(golden("wrapped.bin")))))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = ParsePublic(data)
		_, _ = ParseMaster(data)
		_, _ = ParseKey(data)
		_, _ = ParseWrapped(data)
		_, _, _ = OpenFields(testTopic, data, func(ID) (*OpeningKey, error) { return opening, nil })
		if _, err := opening.Open(nil, testTopic, data); err == nil && !bytes.Equal(data, golden("message.bin")) {
			t.Error("another message opens")
		}
		if key.Decrypt(io.Discard, bytes.NewReader(data)) == nil && !bytes.Equal(data, golden("file.bin")) {
			t.Error("another file opens")
		}
	})
}
