// Package peers is `make bench`: Counterfoil beside the systems that it is compared
// with, in one run. It is a module of its own so that they stay out of the product.
// docs/performance.md has the method and the figures. Its one test, which `make test`
// runs, has Tessera read our log.
package peers
