package daytona_test

import (
	"errors"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func TestRelease_ReportsDeniedCredential(t *testing.T) {
	forEachRow(t, map[string]func(fixture){
		"a revoked key": func(f fixture) { f.sim.RotateKey() },
		"a key that may not delete": func(f fixture) {
			f.Env["CRABBOX_DAYTONA_API_KEY"] = f.sim.AddKey(daytonasim.Key{Permissions: []daytonasim.Permission{daytonasim.WriteSandboxes}})
		},
	}, func(f fixture, invalidate func(fixture)) {
		id := f.MustAcquire().ID
		invalidate(f)
		_, err := f.Release(id)
		if denied := errors.Is(err, diagnostic.ErrDenied); !denied {
			f.Errorf("error = %v, expected a denial", err)
		}
		f.AssertMachines(id, 1)
	})
}
