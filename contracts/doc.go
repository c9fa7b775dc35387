// Package contracts holds the ledger's rules: who the members are, which keys
// speak for whom, what may be logged, how the consortium votes, and what
// members have agreed and owe each other.
//
// The rules are a pure function of the state, one input and the ledger's time.
// They read no clock, do no I/O and never depend on map order, so every node,
// and an auditor years later, reaches the same log and the same state.
//
// An input is a [Tx]: a signed statement, a batch of claims under its
// statement, or the seal of a handover. It passes three stages:
//
//  1. Shape ([ParseTx], [DecodeTx]) needs no state.
//  2. Admission ([Tx.Admit]) establishes who is speaking, to which ledger, and
//     that it has not been said before. A failure up to here leaves no trace.
//  3. [Rules.Apply] checks the speaker's authority and makes the change. From here on
//     the statement is logged with its outcome, a [Code]. A refusal spends the
//     statement's id and changes nothing else.
//
// [Rules.Replay] derives the same inputs from the log alone. [View] reads the state.
// The wire format is specified in docs/statements.md.
package contracts

// Version is the newest version of the rules that this program can apply. A
// ledger starts at version 1 and is raised by vote.
//
// Whatever changes the fate of any input (a new statement type, a limit, the
// order of two checks) needs a new version, and must leave ledgers of the older
// ones behaving as they did.
const Version = 1
