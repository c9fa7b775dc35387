// Package guard makes RabbitMQ obey the ledger.
//
// A [Guard] is two things. As RabbitMQ's HTTP auth backend, it answers each login
// and each question about a vhost, a queue, an exchange or a topic. RabbitMQ then
// never asks again, so the guard is also an enforcer: it keeps on disk what it has
// allowed and who owns what, puts all of that to the policy again whenever the
// ledger changes and every few seconds, and undoes through the management API
// whatever no longer holds.
//
// The enforcer compares what is with what should be, and waits for no event, so a
// restart of either side needs no recovery of its own. It touches only the
// agreements' queues and what the ledger's subjects own.
package guard
