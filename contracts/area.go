package contracts

import (
	"cmp"
	"errors"
	"fmt"
)

// MaxAreaPoints bounds the points of all of an area's rings together.
const MaxAreaPoints = 256

// A Point is a longitude and a latitude, in that order as in GeoJSON. They are
// WGS 84 in millionths of a degree, since the rules use no floats.
type Point [2]int32

// An Area is a point or some polygons.
type Area struct {
	Point *Point `json:"point_e6,omitzero"`
	// Polygons are lists of rings: the outline, and then any holes. A ring ends where it began.
	Polygons [][][]Point `json:"polygons_e6,omitempty"`
}

func (p Point) check() error {
	return faultIf(p[0] < -180e6 || p[0] > 180e6 || p[1] < -90e6 || p[1] > 90e6,
		"a point is a longitude within 180 degrees of zero and then a latitude within 90")
}

// Check reports why no ledger would take the area.
func (a Area) Check() error {
	if (a.Point == nil) == (len(a.Polygons) == 0) {
		return errors.New("an area is either a point or polygons")
	}
	if a.Point != nil {
		return a.Point.check()
	}
	var err error
	points := 0
	for _, polygon := range a.Polygons {
		err = cmp.Or(err, faultIf(len(polygon) == 0, "a polygon has no outline"))
		for _, ring := range polygon {
			if len(ring) < 4 || ring[0] != ring[len(ring)-1] {
				return errors.New("a polygon's ring needs at least four points, of which the last repeats the first")
			}
			for _, p := range ring {
				err = cmp.Or(err, p.check())
			}
			points += len(ring)
		}
	}
	if points > MaxAreaPoints {
		return fmt.Errorf("the area has %d points; the limit is %d", points, MaxAreaPoints)
	}
	return err
}
