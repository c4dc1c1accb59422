// Package live runs the conformance cases that require no injected fault on a real Proxmox or Daytona.
// No backend is contacted unless CRABBOX_TEST_LIVE selects it; see CONTRIBUTING.md.
package live
