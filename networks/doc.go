// Package networks turns nodes into running networks.
//
// A consortium's member uses [Init], [Join] and [Start], which are the commands
// `foil node init`, `join` and `run`; package card assembles the genesis between
// the first two. One person who wants a whole network on one machine uses
// [Generate] for its files, or [StartLocal] to run it inside this process. Those
// two are built from the same three steps.
package networks
