package login

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/oidctest"
	"github.com/counterfoil/counterfoil/pki"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKey() *pki.Signer { return must(pki.NewSigner(must(pki.GenerateKey("EdDSA")))) }

func TestLogins(t *testing.T) {
	press, spare, revoked := newKey(), newKey(), newKey()
	idp, stranger := oidctest.Start(t), oidctest.Start(t)
	generated, hash := NewPassword()
	users := Users{
		"factory/meter": {"factory/meter", hash},
		"old sensor":    {"factory/old", HashPassword("a.b.c")},
		// RabbitMQ's manual gives this hash for the password test12.
		"imported": {"factory/imported", must(RabbitMQHash("kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"))},
	}
	file := filepath.Join(t.TempDir(), "passwords")
	must(0, users.Write(file))
	a := must(New(Config{
		Audiences: []string{"mq.example"}, PasswordFile: file, OIDC: []OIDC{idp.Config(t, "factory")},
		Key: func(id pki.KeyID) (*pki.PublicKey, string, error) {
			if id != press.ID() {
				return nil, "", errors.New("revoked")
			}
			return press.Public(), "factory/press", nil
		},
	}))
	good, other := must(Token(press, "mq.example", time.Minute)), must(Token(revoked, "mq.example", time.Minute))
	signed := func(typ string, from, until int64) string {
		now := time.Now().Unix()
		return must(press.SignToken(typ, fmt.Appendf(nil, `{"aud":"mq.example","iat":%d,"exp":%d}`, now+from, now+until)))
	}
	person, later := oidctest.User{ID: "6f1c"}, time.Now().Add(time.Hour)

	check := func(user, password, want string) {
		t.Helper()
		id, err := a.Check(t.Context(), user, password)
		got := fmt.Sprint(id.Subject, " by ", id.Method)
		if err != nil {
			got = "no: " + err.Error()
		}
		if !strings.Contains(got, want) || (err == nil) != strings.Contains(want, " by ") || password != "" && strings.Contains(got, password) {
			t.Errorf("%s: got %q, want %q", user, got, want)
		}
	}
	check("factory/press", good, "factory/press by token")
	check("factory/press@"+press.ID().String(), good, "factory/press by token")
	check("factory/press@"+spare.ID().String(), good, "user name must be")
	check("guest", good, "user name must be")
	check("old sensor", good, "user name must be")
	check("factory/press", other, "revoked")
	check("factory/press", good[:strings.LastIndex(good, ".")]+other[strings.LastIndex(other, "."):], "signature")
	check("factory/press", must(Token(press, "other.example", time.Minute)), "another broker")
	check("factory/press", signed(TokenType, -600, -300), "not valid at")
	check("factory/press", signed(TokenType, 0, 7200), "at most 3600")
	check("factory/press", signed(pki.TypeAccess, 0, 60), "neither")

	check("factory/6f1c", idp.Token(t, person, oidctest.Client, later), "factory/6f1c by oidc")
	check("factory/press", idp.Token(t, person, oidctest.Client, later), "user name must be")
	check("factory/6f1c@"+press.ID().String(), idp.Token(t, person, oidctest.Client, later), "user name must be")
	check("factory/6f1c", stranger.Token(t, person, oidctest.Client, later), "neither")

	check("factory/meter", generated, "factory/meter by password")
	check("imported", "test12", "factory/imported by password")
	for range 2 {
		check("old sensor", "a.b.c", "factory/old by password")
		check("old sensor", "a.b.d", "wrong user name or password")
	}
	check("nobody", generated, "wrong user name or password")
	check("imported", "", "wrong user name or password")

	delete(users, "old sensor")
	must(0, users.Write(file))
	check("old sensor", "a.b.c", "wrong user name or password")
	must(0, os.WriteFile(file, []byte("\nrubbish factory/x x\n"), 0o600))
	check("imported", "test12", "passwords:2: the hash")
}

func TestAnEditedFileReadsTheSame(t *testing.T) {
	_, hash := NewPassword()
	want := Users{"plant 2 #7": {"factory/a", hash}, "zähler": {"factory/b", hash}}
	edited := "\uFEFF" + strings.ReplaceAll(strings.ReplaceAll(string(want.text()), " factory", "\t factory"), "\n", " \r\n\r\n")
	file := filepath.Join(t.TempDir(), "passwords")
	must(0, os.WriteFile(file, []byte(edited), 0o600))
	if got := must(ReadUsers(file)); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAUserCannotTakeAnotherSubjectsName(t *testing.T) {
	_, hash := NewPassword()
	if err := (Users{}).Set("carrier/lorry", User{"factory/a", hash}); err == nil {
		t.Error("it was listed")
	}
}

func FuzzUsers(f *testing.F) {
	_, hash := NewPassword()
	f.Add(string(Users{"a b": {"factory/a", hash}}.text()))
	f.Add("argon2id: factory x\n#")
	f.Fuzz(func(t *testing.T, text string) {
		if users, err := parseUsers(text); err == nil && !maps.Equal(must(parseUsers(string(users.text()))), users) {
			t.Errorf("%q changes when it is written", text)
		}
	})
}
