package contracts

import (
	"slices"
	"time"
)

// A shelf holds one member's listings, or its markets, in numbered places. The
// state never loses a key, so a place is used again once its record has ended:
// however much comes and goes, a member has no more keys than its limit.
type shelf struct {
	key    string
	places []place
}

// A place says enough of its record to find it, and to tell when it has ended.
type place struct {
	// Name is empty if the record was taken away.
	Name string    `json:"name,omitzero"`
	Ends time.Time `json:"ends,omitzero"`
	// Index is that of the statement that published the listing or opened the market.
	Index uint64 `json:"index,omitzero"`
	// Market is a listing's, and Subject an interest's.
	Market  string `json:"market,omitzero"`
	Subject string `json:"subject,omitzero"`
}

func (p place) lasts(now time.Time) bool {
	return p.Name != "" && (p.Ends.IsZero() || now.Before(p.Ends))
}

func (v View) shelf(key string) shelf {
	places, _ := load[[]place](v, key)
	return shelf{key, places}
}

// at returns the key of the record in a place.
func (s shelf) at(i int) string { return s.key + " " + padded(uint64(i)) }

// find returns the place that has the name, even if its record has ended, or -1.
func (s shelf) find(name string) int {
	return slices.IndexFunc(s.places, func(p place) bool { return p.Name == name })
}

// shelve puts a record in the place that has its name, or else in a free one. It
// reports whether there was room.
func (d *draft) shelve(s shelf, p place, record any, limit int, taken func(place) bool) bool {
	i := s.find(p.Name)
	if i < 0 {
		i = slices.IndexFunc(s.places, func(p place) bool { return !taken(p) })
	}
	if i < 0 {
		if len(s.places) >= limit {
			return false
		}
		i, s.places = len(s.places), append(s.places, p)
	}
	s.places[i] = p
	d.put(s.key, s.places)
	d.put(s.at(i), record)
	return true
}

func (d *draft) unshelve(s shelf, i int) {
	s.places[i] = place{}
	d.put(s.key, s.places)
	d.put(s.at(i), struct{}{})
}
