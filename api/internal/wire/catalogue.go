package wire

import (
	"time"

	"github.com/counterfoil/counterfoil/contracts"
)

// A CatalogueUpdate is all of the catalogue that a caller may see, or what has changed of it.
type CatalogueUpdate struct {
	Size      uint64    `json:"size" doc:"Pass as since"`
	Viewpoint string    `json:"viewpoint" doc:"Pass as viewpoint. It changes with the caller's markets and the active members"`
	Member    string    `json:"member" doc:"The caller's"`
	Time      time.Time `json:"time" doc:"The time by which listings expire. Expiry is not sent as a change"`
	Whole     bool      `json:"whole,omitzero" doc:"This replaces all that came before"`

	Markets  []contracts.Market `json:"markets,omitempty" doc:"Only with the whole"`
	Sections []CatalogueSection `json:"sections,omitempty" doc:"Each replaces that member's"`
}

// A CatalogueSection is one member's part of the catalogue.
type CatalogueSection struct {
	Vocabulary contracts.Vocabulary `json:"vocabulary"`
	Listings   []contracts.Listed   `json:"listings,omitempty"`
}
