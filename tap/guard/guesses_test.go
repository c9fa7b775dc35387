package guard

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/policy/login"
)

func TestGuessesAreLimited(t *testing.T) {
	random, randomHash := login.NewPassword()
	chosen, users, path := login.HashPassword("chosen"), login.Users{}, filepath.Join(t.TempDir(), "passwords")
	for name, hash := range map[string]login.Hash{"target": chosen, "fleet": chosen, "random": randomHash} {
		if err := users.Set(name, login.User{Subject: "factory/" + name, Hash: hash}); err != nil {
			t.Fatal(err)
		}
	}
	if err := users.Write(path); err != nil {
		t.Fatal(err)
	}
	auth, err := login.New(login.Config{PasswordFile: path})
	if err != nil {
		t.Fatal(err)
	}
	var g guesses
	now := time.Now()
	// try logs in 30 times at once, and counts who got in and who was not even checked.
	try := func(user string, password func(int) string) [2]int64 {
		var in, held atomic.Int64
		var all sync.WaitGroup
		for i := range 30 {
			all.Go(func() {
				if _, err := g.check(t.Context(), auth, user, password(i), now); err == nil {
					in.Add(1)
				} else if errors.Is(err, errGuessing) {
					held.Add(1)
				}
			})
		}
		all.Wait()
		return [2]int64{in.Load(), held.Load()}
	}
	always := func(password string) func(int) string { return func(int) string { return password } }
	guess := func(i int) string { return fmt.Sprint("guess", i, now) }
	for _, step := range []struct {
		what     string
		after    time.Duration
		user     string
		password func(int) string
		want     [2]int64
	}{
		{"guesses", 0, "target", guess, [2]int64{0, 20}},
		{"a lucky guess beyond the allowance", 0, "target", always("chosen"), [2]int64{0, 30}},
		{"a device with an old password", 0, "fleet", always("old"), [2]int64{0, 0}},
		{"the others of its name", 0, "fleet", always("chosen"), [2]int64{30, 0}},
		{"guesses at a random password", 0, "random", guess, [2]int64{0, 20}},
		{"its user", 0, "random", always(random), [2]int64{30, 0}},
		{"guesses, later", guessEvery + time.Second, "target", guess, [2]int64{0, 29}},
		{"the user, once they stop", guessEvery, "target", always("chosen"), [2]int64{30, 0}},
		{"a name that is not listed", 0, "stranger", guess, [2]int64{0, 0}},
	} {
		now = now.Add(step.after)
		if got := try(step.user, step.password); got != step.want {
			t.Errorf("%s: %v got in and were held back, want %v", step.what, got, step.want)
		}
	}
	if _, kept := g.names.Load("stranger"); kept {
		t.Error("strangers can fill the table")
	}
}
