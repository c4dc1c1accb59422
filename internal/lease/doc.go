// Package lease defines the data that the other packages share: a [Lease] and its parts, its phases,
// intents, markers, machines and typed errors. It makes no decision and does no I/O.
package lease
