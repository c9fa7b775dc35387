package guard

import (
	"context"
	"errors"
	"hash/maphash"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/policy/login"
)

// A name in the password file may be tried with freeGuesses wrong passwords, and
// earns another each guessEvery.
const (
	freeGuesses = 10
	guessEvery  = 6 * time.Second
)

var errGuessing = errors.New("too many wrong passwords were tried for this name; try again in a few seconds")

// unguessable matches tokens and the passwords of [login.NewPassword]. To hold those
// back would stop no guesser, and would let one lock their users out.
var unguessable = regexp.MustCompile(`^(?:[A-Z2-7]{26,}|eyJ[\w-]+\.[\w-]+\.[\w-]{40,})$`)

// guesses holds a *guessed for each listed name that has been tried. It goes by the
// name because RabbitMQ does not say where a login comes from.
type guesses struct{ names sync.Map }

type guessed struct {
	// turn is held for a whole check, so that guesses sent at once all count, and a
	// fleet that shares one name needs no allowance.
	turn      chan struct{}
	allowance *rate.Limiter
	// wrong has sums of the last wrong passwords. A repeat is free, or else one device
	// with an old password would lock out all others of its name.
	wrong []uint64
	seed  maphash.Seed
}

// check is auth.Check within the name's allowance. It refuses at once, and does not
// delay, since RabbitMQ queues other users' questions behind a slow answer.
func (g *guesses) check(ctx context.Context, auth *login.Authenticator, user, password string, now time.Time) (login.Identity, error) {
	if _, _, listed := auth.Subject(user); !listed || unguessable.MatchString(password) {
		return auth.Check(ctx, user, password)
	}
	stored, _ := g.names.LoadOrStore(user, &guessed{
		turn: make(chan struct{}, 1), allowance: rate.NewLimiter(rate.Every(guessEvery), freeGuesses), seed: maphash.MakeSeed(),
	})
	name := stored.(*guessed)
	select {
	case name.turn <- struct{}{}:
		defer func() { <-name.turn }()
	case <-ctx.Done():
		return login.Identity{}, ctx.Err()
	}
	if name.allowance.TokensAt(now) < 1 {
		return login.Identity{}, errGuessing
	}
	id, err := auth.Check(ctx, user, password)
	if sum := maphash.String(name.seed, password); err != nil && !slices.Contains(name.wrong, sum) {
		name.allowance.ReserveN(now, 1)
		name.wrong = append(name.wrong[max(0, len(name.wrong)-freeGuesses+1):], sum)
	}
	return id, err
}
