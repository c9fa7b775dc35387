package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/networks"
)

// testdata/frozen/v1.tar.gz holds what foil stored on users' disks in format version
// 1. Once that version is released the archive never changes: if v1.txtar fails, mend
// the program. It is an archive because git keeps no file modes and no empty directories.

// A later format gets an archive of its own, from freeze.txtar:
//
//	go test ./cmd/foil -run '^TestFreeze$' -freeze testdata/frozen/v2.tar.gz

var freeze = flag.String("freeze", "", "have TestFreeze write a new archive to this `file`")

func TestFrozenFiles(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs some eighty programs, one after another")
	}
	runFrozen(t, "v1.txtar")
}

func TestFreeze(t *testing.T) {
	if *freeze == "" {
		t.Skip("it runs only with -freeze")
	}
	if _, err := os.Lstat(*freeze); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("%s exists, and frozen files are never replaced", *freeze)
	}
	runFrozen(t, "freeze.txtar")
}

func runFrozen(t *testing.T, name string) {
	testscript.RunT(scriptRunner{t}, testscript.Params{
		Files: []string{filepath.Join("testdata", "frozen", name)}, Cmds: scriptCommands, RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Values[scriptKey{}] = &script{t: env.T().(scriptRunner).T}
			return nil
		},
	})
}

func init() {
	scriptCommands["freeze"] = scriptFreeze
	scriptCommands["everytype"] = scriptEveryType
	scriptCommands["thaw"] = scriptThaw
	scriptCommands["ledgerin"] = scriptLedgerIn
	scriptCommands["mosquitto"] = scriptMosquitto
	scriptCommands["nomanagement"] = scriptNoManagement
	scriptCommands["askguard"] = scriptAskGuard
}

// freeze DIR writes a directory to the archive that -freeze names.
func scriptFreeze(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 1, "freeze DIR")
	var packed bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // Only a wrong level fails.
	archive, files := tar.NewWriter(zipped), os.DirFS(ts.MkAbs(args[0]))
	ts.Check(fs.WalkDir(files, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		header, data := &tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: int64(info.Mode().Perm())}, []byte(nil)
		if !d.IsDir() {
			data, err = fs.ReadFile(files, name)
			header.Typeflag, header.Size = tar.TypeReg, int64(len(data))
		}
		if err = errors.Join(err, archive.WriteHeader(header)); err == nil {
			_, err = archive.Write(data)
		}
		return err
	}))
	ts.Check(errors.Join(archive.Close(), zipped.Close()))
	ts.Check(disk.WriteNew(*freeze, packed.Bytes(), 0o644))
}

// everytype requires the last stdout to name each type of statement.
func scriptEveryType(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 0, "everytype")
	missing := slices.DeleteFunc(contracts.Types(), func(name string) bool {
		return regexp.MustCompile(`"type": ?"` + name + `"`).MatchString(ts.ReadFile("stdout"))
	})
	if len(missing) > 0 {
		ts.Fatalf("the log lacks %v", missing)
	}
}

// thaw NAME unpacks testdata/frozen/NAME into the script's directory.
func scriptThaw(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 1, "thaw NAME")
	packed, err := os.ReadFile(filepath.Join("testdata", "frozen", args[0]))
	ts.Check(err)
	zipped, err := gzip.NewReader(bytes.NewReader(packed))
	ts.Check(err)
	for archive := tar.NewReader(zipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		ts.Check(err)
		data, err := io.ReadAll(archive)
		ts.Check(err)
		if path, mode := ts.MkAbs(header.Name), fs.FileMode(header.Mode); header.Typeflag == tar.TypeDir {
			ts.Check(os.Mkdir(path, mode))
		} else {
			ts.Check(os.WriteFile(path, data, mode))
		}
	}
}

// ledgerin DIR is "ledger 2" in a directory of the script's, which it reopens if it
// exists. Whatever ports its files name, it takes free ones.
func scriptLedgerIn(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 1, "ledgerin DIR")
	s := scriptOf(ts)
	ledger, err := networks.StartLocal(s.t.Context(), networks.LocalConfig{Dir: ts.MkAbs(args[0]), Validators: 2, Configure: func(c *networks.Config) {
		c.Peer.Listen, c.API.Listen = brokertest.FreeAddress(s.t), brokertest.FreeAddress(s.t)
	}})
	ts.Check(err)
	ts.Defer(func() { _ = ledger.Close() }) // The script has stopped the nodes, or has failed.
	s.ledger = ledger
	scriptAs(ts, false, []string{"factory"})
}

var mosquittos sync.Map // By URL.

// mosquitto VAR starts a real broker, and sets VAR to its URL and VAR_PORT to its port.
// With a URL in place of VAR, it stops that broker.
func scriptMosquitto(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 1, "mosquitto VAR|URL")
	t := scriptOf(ts).t
	if running, ok := mosquittos.LoadAndDelete(args[0]); ok {
		running.(*brokertest.MosquittoServer).Stop(t)
		return
	}
	broker := brokertest.Mosquitto(t)
	mosquittos.Store(broker.MQTT, broker)
	ts.Setenv(args[0], broker.MQTT)
	ts.Setenv(args[0]+"_PORT", strconv.Itoa(broker.Port))
}

// nomanagement sets MANAGEMENT to a server that is as good as down.
func scriptNoManagement(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 0, "nomanagement")
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	ts.Defer(down.Close)
	ts.Setenv("MANAGEMENT", down.URL)
}

// askguard DIR PATH FORM asks the guard at GUARD as RabbitMQ does, with the
// certificates in DIR, and prints its answer.
func scriptAskGuard(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 3, "askguard DIR PATH FORM")
	own := []byte(ts.ReadFile(filepath.Join(args[0], "broker.pem")))
	pair, err := tls.X509KeyPair(own, own)
	ts.Check(err)
	config := &tls.Config{
		ServerName: "foil-guard", RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair},
		Time: func() time.Time { return pair.Leaf.NotBefore.AddDate(1, 0, 0) },
	}
	config.RootCAs.AppendCertsFromPEM([]byte(ts.ReadFile(filepath.Join(args[0], "guard.crt"))))
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := client.Post("https://"+ts.Getenv("GUARD")+args[1], "application/x-www-form-urlencoded", strings.NewReader(args[2]))
	ts.Check(err)
	defer response.Body.Close()
	_, err = io.Copy(ts.Stdout(), response.Body)
	ts.Check(err)
}
