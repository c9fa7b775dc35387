package abe

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
)

const testTopic = "factory/weather"

var (
	testMaster = sync.OnceValue(func() *Master { return must(Setup("role")) })
	testPolicy = must(ParsePolicy("role:admin AND company:OdinS"))
	testHolder = []Attribute{{"role", "admin"}, {"company", "OdinS"}}
	testKey    = sync.OnceValue(func() *Key { return must(testMaster().NewKey(testHolder, "group a, epoch 1")) })
)

func newKeyPair(grant string) (*DataKey, *OpeningKey) {
	data := must(testMaster().Public().NewDataKey(testPolicy, grant))
	return data, must(testKey().Unwrap(must(ParseWrapped(data.Wrapped()))))
}

func wantError(t *testing.T, err, is error, text string) {
	t.Helper()
	if err == nil || is != nil && !errors.Is(err, is) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want %v with %q", err, is, text)
	}
}

func TestMessageIsBoundToAllOfItself(t *testing.T) {
	data, opening := newKeyPair("")
	sealed := must(data.Seal([]byte("kept"), testTopic, []byte("21.5")))[4:]
	if got := must(opening.Open([]byte("kept "), testTopic, sealed)); string(got) != "kept 21.5" || len(sealed) != 4+Overhead {
		t.Fatalf("opened %q from %d bytes", got, len(sealed))
	}
	_, err := opening.Open(nil, "factory/other", sealed)
	wantError(t, err, ErrDamaged, "another topic")
	for i := range len(sealed) * 8 {
		damaged := slices.Clone(sealed)
		damaged[i/8] ^= 1 << (i % 8)
		for _, bad := range [][]byte{damaged, sealed[:i/8]} {
			if _, err := opening.Open(nil, testTopic, bad); err == nil {
				t.Fatalf("%x opened", bad)
			}
		}
	}
}

func TestGrantAndPolicyAreBound(t *testing.T) {
	newKeyPair("group a, epoch 1")
	next := must(ParseWrapped(must(testMaster().Public().NewDataKey(testPolicy, "group a, epoch 2")).Wrapped()))
	_, err := testKey().Unwrap(next)
	wantError(t, err, ErrNotAllowed, "sealed for group a, epoch 2")
	imitation := must(testMaster().NewKey(append([]Attribute{{"grant", next.Grant}}, testHolder...), ""))
	for _, key := range []*Key{testKey(), imitation} {
		if _, err := key.decrypt(next); err == nil {
			t.Errorf("%s unwraps another epoch's key", key)
		}
	}

	data, _ := newKeyPair("")
	for field, text := range map[int]string{1: "group a, epoch 1", 2: "role:admin"} {
		fields := must(kindWrapped.decode(data.Wrapped(), 4))
		fields[field] = []byte(text)
		_, err = testKey().Unwrap(must(ParseWrapped(kindWrapped.encode(fields...))))
		wantError(t, err, ErrDamaged, "wrapped key")
	}
	stranger := must(must(Setup("role")).NewKey(testHolder, ""))
	_, err = stranger.Unwrap(must(ParseWrapped(data.Wrapped())))
	wantError(t, err, ErrNotAllowed, "it is from authority")
}

// A second relay, or one that restarts, is another call of NewDataKey.
func TestNoNonceRepeatsUnderOneKey(t *testing.T) {
	first, _ := newKeyPair("")
	second, _ := newKeyPair("")
	zeros := make([]byte, 16) // Their ciphertext is the key stream itself.
	var streams sync.Map
	var sealing sync.WaitGroup
	for _, data := range []*DataKey{first, first, second, second} {
		sealing.Go(func() {
			for range 2000 {
				stream := must(data.Seal(nil, testTopic, zeros))[headerSize:][:len(zeros)]
				if _, seen := streams.LoadOrStore(string(stream), true); seen {
					t.Error("a key stream was used twice")
				}
			}
		})
	}
	sealing.Wait()
	first.used.Store(maxBlocks - 2)
	must(first.Seal(nil, testTopic, nil))
	_, err := first.Seal(nil, testTopic, nil)
	wantError(t, err, ErrSpent, "")
}

func TestFields(t *testing.T) {
	data, opening := newKeyPair("")
	other, _ := newKeyPair("")
	keys := func(id ID) (*OpeningKey, error) {
		if id != data.ID() {
			return nil, ErrNotAllowed
		}
		return opening, nil
	}
	seal := func(path, value string) string {
		return string(must(data.SealField(nil, testTopic, path, []byte(value))))
	}
	foreign := string(must(other.SealField(nil, testTopic, "/b", []byte("1"))))
	city, layered := seal("/city", `"Izmir"`), seal("/a", `{"b":`+seal("/a/b", "2")+`}`)
	smuggled := `"` + FieldPrefix + fieldEncoding.EncodeToString(must(data.seal(nil, kindField, testTopic, "/a", []byte(`1,"b":2`)))) + `"`
	whole := `"` + FieldPrefix + fieldEncoding.EncodeToString(must(data.Seal(nil, testTopic, []byte("1")))) + `"`
	for _, c := range []struct{ document, want, closed string }{
		{"{ \"n\": 1.50e0,\n \"city\" : " + city + " }\n", "{ \"n\": 1.50e0,\n \"city\" : \"Izmir\" }\n", ""},
		{`{"a/b":[0,` + seal("/a~1b/1", "123456789012345678901234567890") + `]}`, `{"a/b":[0,123456789012345678901234567890]}`, ""},
		{seal("", "[true]"), "[true]", ""},
		{`{"a":` + layered + `}`, `{"a":{"b":2}}`, ""},
		{`{"b":` + foreign + `,"city":` + city + `}`, `{"b":` + foreign + `,"city":"Izmir"}`, "/b"},
		{document: `{"town":` + city + `}`, closed: "/town"},
		{document: `{"a":` + smuggled + `}`, closed: "/a"},
		{document: `[` + whole + `,"foil-sealed:","foil-sealed:!"]`, closed: "/0 /1 /2"},
		{document: `{` + city + `:1}`},
	} {
		got, closed, err := OpenFields(testTopic, []byte(c.document), keys)
		var paths []string
		for _, field := range closed {
			paths = append(paths, field.Path)
		}
		if c.want == "" {
			c.want = c.document
		}
		if err != nil || string(got) != c.want || strings.Join(paths, " ") != c.closed {
			t.Errorf("%s\ngave %s, %v, %v", c.document, got, closed, err)
		}
	}
	if _, closed, _ := OpenFields("factory/other", []byte(`{"city":`+city+`}`), keys); len(closed) != 1 {
		t.Error("a field opened on another topic")
	}
	for _, bad := range []string{"", "{", "1 2", `{"a":1,"a":2}`, "[1,]"} {
		_, _, err := OpenFields(testTopic, []byte(bad), keys)
		wantError(t, err, nil, "JSON document")
	}
	_, err := data.SealField(nil, testTopic, "city", []byte("1"))
	wantError(t, err, nil, "JSON pointer")
	_, err = data.SealField(nil, testTopic, "/city", []byte("Izmir"))
	wantError(t, err, nil, "not JSON")
}

func encrypt(plain []byte) []byte {
	var sealed bytes.Buffer
	must(0, testMaster().Public().Encrypt(&sealed, iotest.DataErrReader(bytes.NewReader(plain)), testPolicy))
	return sealed.Bytes()
}

func TestFiles(t *testing.T) {
	plain := bytes.Repeat([]byte("0123456"), chunkSize)
	for _, size := range []int{0, chunkSize - 1, chunkSize, 2*chunkSize + 1} {
		var got bytes.Buffer
		if err := testKey().Decrypt(&got, iotest.HalfReader(bytes.NewReader(encrypt(plain[:size])))); err != nil || !bytes.Equal(got.Bytes(), plain[:size]) {
			t.Errorf("%d bytes came back as %d: %v", size, got.Len(), err)
		}
	}

	const full = chunkSize + tagSize
	sealed := encrypt(plain[:2*chunkSize])
	body := len(sealed) - 2*full - tagSize
	head, one, two, end := sealed[:body], sealed[body:body+full], sealed[body+full:body+2*full], sealed[body+2*full:]
	for name, bad := range map[string][]byte{
		"cut in the length":  head[:prefixSize+2],
		"cut in the key":     head[:body-1],
		"no chunk":           head,
		"cut between chunks": slices.Concat(head, one),
		"cut in a chunk":     sealed[:body+full+100],
		"no last chunk":      slices.Concat(head, one, two),
		"a chunk left out":   slices.Concat(head, one, end),
		"chunks swapped":     slices.Concat(head, two, one, end),
		"a byte added":       slices.Concat(sealed, []byte("\n")),
		"another file's key": slices.Concat(encrypt(nil)[:body], one, two, end),
		"a huge wrapped key": slices.Concat(head[:prefixSize], []byte{255, 255, 255, 255}),
	} {
		var got bytes.Buffer
		if err := testKey().Decrypt(&got, bytes.NewReader(bad)); !errors.Is(err, ErrDamaged) || !bytes.HasPrefix(plain, got.Bytes()) {
			t.Errorf("%s: %v", name, err)
		}
	}
	broken := io.MultiReader(strings.NewReader("part"), iotest.ErrReader(io.ErrUnexpectedEOF))
	wantError(t, testMaster().Public().Encrypt(io.Discard, broken, testPolicy), io.ErrUnexpectedEOF, "")
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestFilesStreamInConstantMemory(t *testing.T) {
	allocated := func(size int64) int64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		r, w := io.Pipe()
		go func() {
			w.CloseWithError(testMaster().Public().Encrypt(w, io.LimitReader(endless{}, size), testPolicy))
		}()
		must(0, testKey().Decrypt(io.Discard, r))
		runtime.ReadMemStats(&after)
		return int64(after.TotalAlloc - before.TotalAlloc)
	}
	if small, large := allocated(1<<20), allocated(128<<20); large-small > 1<<20 {
		t.Errorf("1 MiB allocates %d bytes, and 128 MiB %d", small, large)
	}
}

func TestNewKeyRefuses(t *testing.T) {
	var many []Attribute
	for i := range MaxAttributes + 1 {
		many = append(many, Attribute{"role", fmt.Sprint(i)})
	}
	for want, set := range map[string][]Attribute{
		"at least one":              nil,
		"not declared multi-valued": {{"company", "a"}, {"Company", "b"}},
		"at most 64":                many,
		"letters, digits":           {{"a b", "c"}},
		"control character":         {{"a", "b\nrole=admin"}},
	} {
		_, err := testMaster().NewKey(set, "")
		wantError(t, err, nil, want)
	}
}

func TestSaveNeverOverwrites(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	must(0, testMaster().Save(dir))
	if mode := must(os.Stat(filepath.Join(dir, MasterFile))).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the master key has mode %v", mode)
	}
	must(0, os.Remove(filepath.Join(dir, PublicFile))) // As a crash could leave it.
	wantError(t, must(Setup()).Save(dir), fs.ErrExist, "never written over")
	if !bytes.Equal(must(LoadMaster(dir)).PEM(), testMaster().PEM()) || must(LoadPublic(dir)).ID() != testMaster().Public().ID() {
		t.Error("the directory has another authority")
	}
}
