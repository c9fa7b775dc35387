package entry

// Standing is the ledger's finding on the key that a message claim names, at
// that place in the log. It says nothing about the signature, which the ledger
// never sees.
type Standing uint8

// Every standing but Good counts against a signed message, also one that this
// version does not know.
const (
	Unsigned     Standing = iota // the claim names no key
	Good                         // the key could sign for this topic
	UnknownKey                   // the key was not registered
	Revoked                      // the key had been revoked
	Expired                      // the key's validity had ended
	NotYetValid                  // the key's validity had not begun
	WrongPurpose                 // the key is not for signing messages
	Suspended                    // the key's member was suspended or removed
	NoRight                      // the key's subject had no right to the topic
)

func (s Standing) String() string {
	return nameOf(uint8(s), "unsigned", "good", "unknown-key", "revoked", "expired",
		"not-yet-valid", "wrong-purpose", "suspended", "no-right")
}
