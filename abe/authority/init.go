package authority

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

// ErrOtherMaster means that the ledger has the parameters of another master key
// than the directory's.
var ErrOtherMaster = errors.New("the ledger has another authority")

func otherMaster(p parameters, dir string) error {
	return fmt.Errorf("%w for %s, %s, whose master key is not in %s; name the directory that has it or, if it is lost or stolen, run `foil authority init --replace` on a new one",
		ErrOtherMaster, p.owner, p.ID(), dir)
}

// Init makes dir hold the master key of the client's member, and publishes its
// parameters. It may be called again, and changes nothing if the member has another
// master key, so a mistyped path cannot start a second authority.
func Init(ctx context.Context, client *api.Client, dir string) error {
	published, err := (&facts{client: client}).parameters(ctx)
	if errors.Is(err, errNoAuthority) {
		return Replace(ctx, client, dir)
	} else if err != nil {
		return err
	}
	master, err := loadMaster(dir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && master.Public().ID() != published.ID() {
		return otherMaster(published, dir)
	}
	return err
}

// Replace is Init that supersedes any other master key. Every epoch that has a
// holder then turns. What was sealed before still opens with the keys of its time.
func Replace(ctx context.Context, client *api.Client, dir string) error {
	master, err := loadMaster(dir)
	if errors.Is(err, fs.ErrNotExist) {
		// The key is on disk before the ledger hears of it, so a crash loses nothing.
		if master, err = abe.Setup(schema...); err == nil {
			err = master.Save(dir)
		}
	}
	if err != nil {
		return err
	}
	_, err = client.Submit(ctx, contracts.PublishAuthority{Parameters: master.Public().Bytes()})
	if refused(err, contracts.CodeNoChange) {
		return nil
	}
	return err
}

func loadMaster(dir string) (*abe.Master, error) {
	master, err := abe.LoadMaster(dir)
	if err == nil && !slices.Equal(master.Public().Schema(), schema) {
		return nil, fmt.Errorf("the master key in %s was set up for files, not for a ledger; name another directory", dir)
	}
	return master, err
}
