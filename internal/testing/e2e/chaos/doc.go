// Package chaos runs the built binary on a thousand fixed and named leases under random kills and faults,
// on every backend, ledger and CLI, and asserts on the backends' machines and requests.
//
// Run it with `make chaos`. CHAOS_LEASES sets the size and CHAOS_SEED the seed. A seed determines the
// IDs, the names and the faults that are planned; which lease a fault affects also depends on timing.
package chaos
