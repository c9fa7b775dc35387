package server

import (
	"context"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/counterfoil/counterfoil/api/internal/wire"
)

func (a *API) trust(context.Context, *call, *none) (*file, error) {
	return &file{jsonType, a.node.Trust().Marshal()}, nil
}

func (a *API) checkpoint(context.Context, *call, *none) (*file, error) {
	head, err := a.node.Checkpoint()
	return &file{textType, head.Note}, err
}

func (a *API) consistency(_ context.Context, _ *call, in *struct {
	Older uint64 `query:"older" required:"true" minimum:"1"`
	Newer uint64 `query:"newer" required:"true" minimum:"1"`
}) (*reply[wire.Consistency], error) {
	if in.Older > in.Newer {
		return nil, badRequest("older is larger than newer")
	}
	proof, err := a.node.Consistency(in.Older, in.Newer)
	return replyWith(wire.Consistency{Proof: append([][]byte{}, proof...)}), err
}

func (a *API) hashTile(_ context.Context, _ *call, in *struct {
	Level string `path:"level" pattern:"^[0-9]{1,2}$"`
	Tile  string `path:"tile" maxLength:"64" doc:"Such as x001/x234/067, or 067.p/8 for a partial tile"`
}) (*file, error) {
	return a.tile(in.Level, in.Tile, false)
}

func (a *API) entryBundle(_ context.Context, _ *call, in *struct {
	Tile string `path:"tile" maxLength:"64"`
}) (*file, error) {
	return a.tile("data", in.Tile, true)
}

// tile reads the path with Go's checksum database parser. C2SP's paths are the
// same without the height, and with "entries" for "data".
func (a *API) tile(level, path string, bundle bool) (*file, error) {
	t, err := tlog.ParseTilePath("tile/8/" + level + "/" + path)
	// Entries must not be reachable through the route that is open to all.
	if err != nil || (t.L < 0) != bundle || t.L > 63 || t.N < 0 {
		return nil, notFound("that is not the path of a tile")
	}
	data, err := a.node.Tile(t.L, uint64(t.N), t.W)
	return &file{binaryType, data}, err
}
