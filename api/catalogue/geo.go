package catalogue

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/paulmach/orb"
	"github.com/paulmach/orb/geo"
	"github.com/paulmach/orb/planar"

	"github.com/counterfoil/counterfoil/contracts"
)

// perDegree is the scale of a [contracts.Point]: about 11 cm.
const perDegree = 1e6

// ParsePoint reads "LATITUDE,LONGITUDE" in degrees, as maps show it. GeoJSON has the other order.
func ParsePoint(text string) (contracts.Point, error) {
	var position []float64
	for part := range strings.SplitSeq(text, ",") {
		degrees, err := strconv.ParseFloat(strings.TrimSpace(part), 64)
		if err != nil {
			position = nil
			break
		}
		position = append(position, degrees)
	}
	if len(position) == 2 {
		if p, err := fixed([]float64{position[1], position[0]}); err == nil {
			return p, nil
		}
	}
	return contracts.Point{}, fmt.Errorf("the point %.80q must be a latitude within 90 degrees and a longitude within 180, with decimal points, such as 52.52,13.405", text)
}

// fixed drops an altitude.
func fixed(position []float64) (contracts.Point, error) {
	if len(position) < 2 || len(position) > 3 || !(math.Abs(position[0]) <= 180 && math.Abs(position[1]) <= 90) {
		return contracts.Point{}, fmt.Errorf("%.80s is not a longitude within 180 degrees of zero and then a latitude within 90", fmt.Sprint(position))
	}
	return contracts.Point{int32(math.Round(position[0] * perDegree)), int32(math.Round(position[1] * perDegree))}, nil
}

// geoJSON has the members of every GeoJSON object that can stand for an area.
// Orb's own reader would take a position with one number for one on the equator.
type geoJSON struct {
	Type        string          `json:"type"`
	Coordinates json.RawMessage `json:"coordinates"`
	Geometry    *geoJSON        `json:"geometry"`
	Features    []*geoJSON      `json:"features"`
	CRS         json.RawMessage `json:"crs"`
}

// ParseArea reads a GeoJSON Point, Polygon or MultiPolygon, which may be wrapped
// in a Feature or be the only one of a FeatureCollection.
func ParseArea(text []byte) (*contracts.Area, error) {
	g := new(geoJSON)
	if err := json.Unmarshal(text, g); err != nil {
		return nil, fmt.Errorf("the area is not GeoJSON: %w", err)
	}
	if crs := string(g.CRS); crs != "" && crs != "null" && !strings.Contains(crs, "CRS84") && !strings.Contains(crs, "4326") {
		return nil, errors.New("the area names a crs other than WGS 84; export it in longitude and latitude")
	}
	if g.Type == "FeatureCollection" {
		if len(g.Features) != 1 || g.Features[0] == nil {
			return nil, fmt.Errorf("the area has %d features; give one, which may be a MultiPolygon", len(g.Features))
		}
		g = g.Features[0]
	}
	if g.Type == "Feature" && g.Geometry != nil {
		g = g.Geometry
	}
	area, err := g.area()
	if err != nil {
		return nil, err
	}
	return area, area.Check()
}

func (g *geoJSON) area() (*contracts.Area, error) {
	depth, known := map[string]int{"Point": 3, "Polygon": 1, "MultiPolygon": 0}[g.Type]
	if !known {
		return nil, fmt.Errorf("an area is a GeoJSON Point, Polygon or MultiPolygon, and not %.40q", g.Type)
	}
	// Each is read as a MultiPolygon. A null would pass for zero if these were not pointers.
	var nested [][][][]*float64
	if json.Unmarshal([]byte(strings.Repeat("[", depth)+string(g.Coordinates)+strings.Repeat("]", depth)), &nested) != nil || len(g.Coordinates) == 0 {
		return nil, fmt.Errorf("the coordinates are not those of a %s", g.Type)
	}
	var fault error
	polygons := each(nested, func(rings [][][]*float64) [][]contracts.Point {
		return each(rings, func(ring [][]*float64) []contracts.Point {
			return each(ring, func(position []*float64) contracts.Point {
				p, err := fixed(each(position, numberOrNaN))
				if fault == nil {
					fault = err
				}
				return p
			})
		})
	})
	if g.Type == "Point" {
		return &contracts.Area{Point: &polygons[0][0][0]}, fault
	}
	return &contracts.Area{Polygons: polygons}, fault
}

func numberOrNaN(number *float64) float64 {
	if number == nil {
		return math.NaN()
	}
	return *number
}

func each[A, B any](items []A, f func(A) B) []B {
	mapped := make([]B, len(items))
	for i, item := range items {
		mapped[i] = f(item)
	}
	return mapped
}

func degrees(p contracts.Point) orb.Point {
	return orb.Point{float64(p[0]) / perDegree, float64(p[1]) / perDegree}
}

func shape(a contracts.Area) orb.MultiPolygon {
	return each(a.Polygons, func(rings [][]contracts.Point) orb.Polygon {
		return each(rings, func(ring []contracts.Point) orb.Ring { return each(ring, degrees) })
	})
}

// A Geometry is an area in the form that encodes as GeoJSON.
type Geometry struct {
	Type        string `json:"type"`
	Coordinates any    `json:"coordinates"`
}

// GeoJSON reverses [ParseArea].
func GeoJSON(a contracts.Area) Geometry {
	switch {
	case a.Point != nil:
		return Geometry{"Point", degrees(*a.Point)}
	case len(a.Polygons) == 1:
		return Geometry{"Polygon", shape(a)[0]}
	}
	return Geometry{"MultiPolygon", shape(a)}
}

// Distance returns the metres, on a sphere, from a point to the nearest part of an
// area: zero inside it. Edges are straight in longitude and latitude, as in GeoJSON.
func Distance(from contracts.Point, to contracts.Area) float64 {
	p := degrees(from)
	if to.Point != nil {
		return geo.DistanceHaversine(p, degrees(*to.Point))
	}
	nearest := math.MaxFloat64
	for _, polygon := range shape(to) {
		if len(polygon) > 0 && len(polygon[0]) > 0 && planar.PolygonContains(polygon, p) {
			return 0
		}
		for _, ring := range polygon {
			for i := 1; i < len(ring); i++ {
				nearest = min(nearest, geo.DistanceHaversine(p, closest(p, ring[i-1], ring[i])))
			}
		}
	}
	return nearest
}

// closest returns the point of an edge that is nearest to p, on a map that is true
// to scale at p.
func closest(p, a, b orb.Point) orb.Point {
	// The short way round may cross the antimeridian.
	lon := p[0] + 360*math.Round(((a[0]+b[0])/2-p[0])/360)
	squeeze := math.Cos(p[1] * math.Pi / 180)
	dx, dy := (b[0]-a[0])*squeeze, b[1]-a[1]
	if dx == 0 && dy == 0 {
		return a
	}
	t := min(max(((lon-a[0])*squeeze*dx+(p[1]-a[1])*dy)/(dx*dx+dy*dy), 0), 1)
	return orb.Point{a[0] + t*(b[0]-a[0]), a[1] + t*(b[1]-a[1])}
}
