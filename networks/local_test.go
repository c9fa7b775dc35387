package networks

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/testneed"
)

func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func startLocal(t *testing.T, dir string, validators int) *Local {
	t.Helper()
	l := must(StartLocal(deadline(t), LocalConfig{Dir: dir, Validators: validators}))(t)
	t.Cleanup(func() { closeAll(t, l) })
	return l
}

func closeAll(t *testing.T, closers ...interface{ Close() error }) {
	t.Helper()
	for _, c := range closers {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	}
}

// logText logs a message as a member, and checks its receipt against the genesis.
func logText(t *testing.T, n *Network, member, text string) uint64 {
	t.Helper()
	client := must(n.Client(member))(t)
	defer client.Close()
	indexes := must(client.Log(deadline(t), entry.Sighting(member+"/test", []byte(text), "", time.Now())))(t)
	wantLogged(t, n, text)
	return indexes[0]
}

func wantLogged(t *testing.T, n *Network, text string) {
	t.Helper()
	client := must(n.Client("factory"))(t)
	defer client.Close()
	m := receipt.Message{Body: []byte(text)}
	r := must(client.Receipt(deadline(t), m, api.Wait(time.Minute)))(t)
	if verdict := receipt.Verify(m, r, n.Trust()); !verdict.OK() {
		t.Fatalf("%q: %s", text, verdict.Reason)
	}
}

func TestLocalReopens(t *testing.T) {
	dir := t.TempDir()
	first := startLocal(t, dir, 2)
	logText(t, first.Network, "carrier", "before")

	_, err := StartLocal(deadline(t), LocalConfig{Dir: dir})
	if !errors.Is(err, disk.ErrInUse) {
		t.Errorf("a second network on one directory: %v", err)
	}
	env := readFile(t, EnvFile(dir, "factory"))
	closeAll(t, first)

	_, err = StartLocal(deadline(t), LocalConfig{Dir: dir, Validators: 4})
	wantError(t, err, "founded with --validators 2")
	if _, err := os.Stat(EnvFile(dir, "factory")); err == nil {
		t.Error("a stale env file says that the network is up")
	}

	second := startLocal(t, dir, 0)
	if got := readFile(t, EnvFile(dir, "factory")); got != env {
		t.Errorf("with its ports free, the env file changed from\n%s to\n%s", env, got)
	}
	wantLogged(t, second.Network, "before")
	closeAll(t, second)

	for _, address := range []string{second.nodes[0].Config.Peer.Listen, second.nodes[1].Config.API.Listen} {
		defer must(net.Listen("tcp", address))(t).Close()
	}
	third := startLocal(t, dir, 2)
	if third.URLs()[1] == second.URLs()[1] || third.Trust().Ledger() != first.Trust().Ledger() {
		t.Errorf("with its ports taken, got ledger %s at %s", third.Trust().Ledger(), third.URLs())
	}
	logText(t, third.Network, "auditor", "after")
}

func TestLocalHasTheFourMembersAtEverySize(t *testing.T) {
	for validators := 1; validators <= 7; validators++ {
		n := must(openLocal(filepath.Join(t.TempDir(), "network"), validators))(t)
		if got := len(n.Trust().Roster().Validators()); got != validators {
			t.Errorf("asked for %d validators, got %d", validators, got)
		}
		for _, name := range []string{"factory", "recycler", "carrier", "auditor"} {
			if !slices.ContainsFunc(n.Trust().Genesis().Members, func(m entry.Member) bool {
				return m.Name == name && m.Admins[0].ID() == n.Admin(name).ID() && slices.Contains(m.Roles, "auditor") == (name == "auditor")
			}) {
				t.Errorf("%d validators: %s is missing, or has the wrong key or roles", validators, name)
			}
		}
	}
	_, err := StartLocal(t.Context(), LocalConfig{Dir: t.TempDir(), Validators: 8})
	wantError(t, err, "1 to 7")
}

func TestLocalNodeRestartsOnItsPorts(t *testing.T) {
	l := startLocal(t, t.TempDir(), 4)
	if err := l.StopNode(0); err != nil || l.Node(0) != nil {
		t.Fatalf("stopping: %v", err)
	}
	index := logText(t, l.Network, "factory", "while down")
	if err := l.StartNode(0); err != nil {
		t.Fatal(err)
	}
	must(l.Node(0).Await(deadline(t), index+1))(t)
	if got := l.service(0).URL(); got != l.URLs()[0] {
		t.Errorf("it serves %s, want %s", got, l.URLs()[0])
	}
}

func TestEnvFilesSurviveAShell(t *testing.T) {
	sh := testneed.Program(t, "sh", "dash")
	dir := filepath.Join(t.TempDir(), "it's $HOME `here` \"and\"\nthere")
	n := must(openLocal(dir, 1))(t)
	if err := n.writeEnv(dir); err != nil {
		t.Fatal(err)
	}
	out := must(exec.Command(sh, "-c", `. "$1"; exec "$0" -c 'printf "%s|" "$FOIL_URL" "$FOIL_KEY" "$FOIL_TRUST"'`, sh, EnvFile(dir, "carrier")).Output())(t)
	want := strings.Join([]string{n.URLs()[0], adminFile(dir, "carrier"), filepath.Join(dir, TrustFile), ""}, "|")
	if string(out) != want {
		t.Errorf("got %q, want %q", out, want)
	}
}
