// Package faults holds only tests. They run real foil processes and a real RabbitMQ
// under load, inject seeded schedules of faults, and hand all that they saw to one
// checker. docs/faults.md says what is promised, and how to run them. They need Linux.
package faults
