package proxmoxtest

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// ListUploads implements [backendtest.UploadSystem].
func (s *System) ListUploads() []string {
	s.Sim.WaitUntilIdle()
	return s.Sim.ListUploads()
}

// CountImportedUploads implements [backendtest.UploadSystem].
func (s *System) CountImportedUploads(tb testing.TB, id lease.ID) int {
	tb.Helper()
	return len(s.Sim.ListImportedUploads(s.GetGuest(tb, id).VMID))
}
