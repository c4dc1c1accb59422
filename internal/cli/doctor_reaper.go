package cli

import (
	"fmt"
	"maps"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reaper"
)

// checkReapers reports on each scope whose background reaper is running or required.
func checkReapers(a *app.App, openLeases []lease.Lease, pools []poolStatus) (checks []backend.Check) {
	isRequired := map[lease.Scope]bool{}
	for _, l := range openLeases {
		if reaper.CoversLease(l) {
			isRequired[l.Scope] = isRequired[l.Scope] || a.NeedsReaper(engine.Result{Lease: l})
		}
	}
	for _, pool := range pools {
		isRequired[pool.Scope] = isRequired[pool.Scope] || pool.Size > 0
	}
	for _, scope := range slices.Sorted(maps.Keys(isRequired)) {
		files := a.ReaperFiles(scope)
		check := backend.Check{Name: "background", Result: backend.Warn}
		switch status, err := files.ReadStatus(); {
		case err != nil:
			check.Detail = err.Error()
		case status != nil && status.Error != "":
			check.Detail = fmt.Sprintf("process %d is failing: %s; log %s", status.PID, status.Error, files.LogPath())
		case status != nil:
			check.Result, check.Detail = backend.Pass, fmt.Sprintf("process %d is running; log %s", status.PID, files.LogPath())
		case !isRequired[scope]:
			continue
		case a.ReaperMode == app.ReaperExternal:
			check.Result, check.Detail = backend.Pass, "disabled; a scheduled reap must enforce deadlines and refill pools"
		default:
			check.Detail = "not running for this user on this host; the next plan, apply or extend starts it"
		}
		check.Detail = fmt.Sprintf("%s: %s", scope, check.Detail)
		checks = append(checks, check)
	}
	return checks
}
