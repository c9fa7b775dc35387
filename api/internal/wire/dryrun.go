package wire

import "encoding/json"

// DryRun is a statement about a contract that is not yet signed.
type DryRun struct {
	Type string          `json:"type" enum:"open-contract,join-contract,call-contract,close-contract"`
	Body json.RawMessage `json:"body" doc:"As in the statement"`
}
