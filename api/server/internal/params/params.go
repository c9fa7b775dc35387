// Package params holds the parameters that several routes share. The router reads
// an embedded struct only if its type is exported.
package params

import "time"

// CatalogueQuery is a search of the catalogue.
type CatalogueQuery struct {
	Member      string   `query:"member" maxLength:"255"`
	Market      string   `query:"market" maxLength:"255" doc:"Its host's vocabulary then counts too"`
	Terms       []string `query:"term" doc:"Each must be met by a term that is the same, equivalent or narrower"`
	Broader     bool     `query:"broader" doc:"Or by a broader one"`
	Unit        string   `query:"unit" maxLength:"256"`
	Near        string   `query:"near" maxLength:"80" doc:"LATITUDE,LONGITUDE"`
	Within      float64  `query:"within" doc:"Metres from near"`
	MaxPrice    int64    `query:"max_price" minimum:"-1" default:"-1" doc:"In credits; -1 sets no limit"`
	MaxDelivery int64    `query:"max_delivery_seconds" minimum:"-1" default:"-1" doc:"-1 sets no limit"`
	Offset      int      `query:"offset" minimum:"0"`
	Limit       int      `query:"limit" minimum:"1" maximum:"1000" default:"1000" doc:"A shorter page is the last"`
}

// Paging is the query of a list that is ordered by log index.
type Paging struct {
	From  uint64 `query:"from" doc:"The first index to consider"`
	Limit int    `query:"limit" minimum:"1" maximum:"200" default:"200"`
}

// AssetQuery names an asset. An id holds slashes, so it is not in the path.
type AssetQuery struct {
	ID string `query:"id" required:"true" maxLength:"255"`
}

// ScopeQuery names one of an owner's sealing scopes.
type ScopeQuery struct {
	Owner     string `path:"owner" maxLength:"255"`
	Agreement uint64 `query:"agreement" doc:"Give this or group"`
	Group     string `query:"group" maxLength:"64"`
}

// Conditions are the parameters that select entries, wherever they lie in the log.
type Conditions struct {
	Kind         []string `query:"kind" doc:"Any of these, separated by commas: message, notice, decision, statement, batch, agreement, key, genesis, handover, seal"`
	Member       string   `query:"member" doc:"The topic's owner, a party to an agreement entry, or the member of the observer, the signer or the subject"`
	Subject      string   `query:"subject" doc:"Exactly the observer, the signer or the entry's subject"`
	Observer     string   `query:"observer" doc:"A subject, or a member for all its subjects"`
	Signer       string   `query:"signer" doc:"A subject, or a member for all its subjects"`
	Key          string   `query:"key" doc:"The id of the key that signed the entry, or that it is about"`
	Topic        string   `query:"topic" doc:"A topic or a pattern. It also selects decisions, by their resource"`
	Agreement    uint64   `query:"agreement"`
	Conversation string   `query:"conversation" maxLength:"255"`
	Digest       string   `query:"digest" doc:"SHA-256 of a message's bytes or canonical form, in hexadecimal"`
	DerivedFrom  string   `query:"derived_from" doc:"The digest of the message that these were made from"`
	Type         string   `query:"type" doc:"A statement's type"`
	Outcome      string   `query:"outcome" doc:"A message's standing, a statement's code, or permit or deny"`
}

// Bounds are the parameters that select a span of the log.
type Bounds struct {
	Since time.Time `query:"since" doc:"By the ledger's time"`
	Until time.Time `query:"until" doc:"Not included"`
	From  uint64    `query:"from" doc:"The first index to consider"`
	To    uint64    `query:"to" doc:"The first index not to consider"`
}
