// Package abe seals data under attribute policies.
package abe
