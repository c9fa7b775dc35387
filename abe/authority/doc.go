// Package authority runs attribute-based sealing on a ledger.
//
// Each data owner is its own authority. [Init] makes its master key and publishes
// the parameters. [Run] issues keys for what the ledger certifies, each encrypted to
// a subject's registered key and logged. A [Sealer] needs neither the master key
// nor the same machine, and an [Opener] fetches what its subject needs.
//
// # Epochs
//
// Everything is sealed for one [Scope], under "(policy) AND grant". The grant names
// the scope and its present epoch, and goes only into the keys of present parties.
// When a holder's agreement, key, role or attribute lapses, the authority issues the
// next epoch to those who remain and turns to it. Until it has, sealers refuse with
// [ErrPaused]. Whoever left keeps what it could already read.
//
// # Attributes
//
//	member:recycler        the holder's member
//	subject:recycler/lab   the holder
//	country:TR             an attribute that the consortium certified of the member
//	role:auditor           a role that it certified, which the member passed to the holder
//	role:recycler/analyst  a role that the member gave the holder, on its own word
//	reads:factory/bins/#   in groups: the member has an agreement to read that
//
// docs/sealing.md has the details.
package authority
