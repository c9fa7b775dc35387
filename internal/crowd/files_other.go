//go:build !unix

package crowd

import "math"

func openFiles() uint64 { return math.MaxUint64 }
