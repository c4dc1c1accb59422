package backendtest

import (
	"context"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// An UploadSystem is a system that, to provision the plain spec, uploads a file and imports it as a disk.
type UploadSystem interface {
	System
	// ListUploads returns the uploaded files that exist, once no task is running.
	ListUploads() []string
	// CountImportedUploads returns the number of disks that the lease's machine has imported from uploads.
	CountImportedUploads(tb testing.TB, id lease.ID) int
}

// RunUploadCrashSweep kills an acquisition at each write, and checks that no recovery path leaks an upload.
func RunUploadCrashSweep(t *testing.T, openSystem func(testing.TB) UploadSystem) {
	t.Helper()
	releaseLease := func(tc testCase, request engine.Request) {
		tc.AdvancePastSettleTime()
		if tc.GetLease(request.ID).Phase.IsOpen() {
			tc.MustRelease(request.ID)
		}
		tc.AssertMachines(request.ID, 0)
	}
	for name, recoverLease := range map[string]func(testCase, engine.Request){
		"apply": func(tc testCase, request engine.Request) {
			tc.MustAcquireRequest(request)
			tc.AssertMachines(request.ID, 1)
			tc.AssertCreateCount(1)
			if importedCount := tc.getUploadSystem().CountImportedUploads(tc, request.ID); importedCount != 1 {
				tc.Errorf("the machine has imported %d uploads, expected 1", importedCount)
			}
		},
		"release": releaseLease,
		"release of a vanished machine": func(tc testCase, request engine.Request) {
			if tc.GetLease(request.ID).IsIdentified() {
				tc.Sys.DeleteMachine(tc, request.ID)
			}
			releaseLease(tc, request)
		},
		"reap": func(tc testCase, request engine.Request) {
			tc.AdvanceClock(2 * request.TTL)
			ctx, eng := tc.NewEngine()
			env.Must(tc, eng.Reap(ctx, engine.ReapOptions{Timeout: time.Minute, Report: func(outcome engine.Outcome) {
				if outcome.Err != nil {
					tc.Error(outcome.Err)
				}
			}}))
			tc.AssertMachines(request.ID, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			orphanedUploadCount := 0
			newTestCase(t, func(tb testing.TB) System { return openSystem(tb) }).sweepWrites(func(tc testCase, writeNumber int) bool {
				request := tc.NewRequest(NewID(), nil)
				request.TTL = time.Hour
				crashed := tc.crashAtWrite(writeNumber, func(ctx context.Context, e *engine.Engine) { _, _ = e.Acquire(ctx, request) })
				orphanedUploadCount += len(tc.getUploadSystem().ListUploads())
				recoverLease(tc, request)
				if uploads := tc.getUploadSystem().ListUploads(); len(uploads) > 0 {
					tc.Errorf("the uploads %v remain", uploads)
				}
				return crashed
			})
			if orphanedUploadCount == 0 {
				t.Error("no crash occurred while an upload existed")
			}
		})
	}
}

func (tc testCase) getUploadSystem() UploadSystem {
	system, ok := tc.Sys.(UploadSystem)
	if !ok {
		tc.Fatalf("%T is not an UploadSystem", tc.Sys)
	}
	return system
}
