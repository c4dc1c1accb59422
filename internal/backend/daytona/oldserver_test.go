package daytona_test

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/daytonasim"
)

func TestScope_ResolvesKeyWithoutOrganization(t *testing.T) {
	forEachRow(t, map[string]daytonasim.Options{
		"a v0.190 server":                 {Profile: daytonasim.Legacy},
		"absent":                          {KeyOrganization: daytonasim.FormatAbsent},
		"null":                            {KeyOrganization: daytonasim.FormatNull},
		"blank":                           {KeyOrganization: daytonasim.FormatBlank},
		"a number, with no database list": {KeyOrganization: daytonasim.FormatNumber, Paginated: daytonasim.PaginatedNotFound},
	}, func(f fixture, server daytonasim.Options) {
		f.sim.UpdateOptions(func(o *daytonasim.Options) { *o = server })
		f.expectError(diagnostic.CodeRejected, "", "organization_id")(f.Acquire(f.newRequest()))

		f.Env["CRABBOX_DAYTONA_ORGANIZATION_ID"] = f.sim.Organization()
		deleted := f.MustAcquire()
		delete(f.Env, "CRABBOX_DAYTONA_ORGANIZATION_ID")
		retained := f.MustAcquire()
		if string(retained.Scope) != f.sim.Organization() || len(retained.Warnings) > 0 {
			f.Errorf("the scope is %s, and the warnings %q", retained.Scope, retained.Warnings)
		}
		// Both leases are released when no sandbox remains to identify the organization.
		f.Sys.DeleteMachine(f, deleted.ID)
		f.assertReleased(f.mustSucceed(f.Release(retained.ID)), lease.Destroyed)
		f.assertReleased(f.mustSucceed(f.Inspect(deleted.ID)), lease.Vanished)
		f.assertWriteCounts(2, 1)
	})
}

func TestScope_ConfirmsOnlyOwnOrganization(t *testing.T) {
	forEachRow(t, map[string]*daytonasim.Response{
		"Daytona's response": nil,
		"a gateway's 403":    daytonasim.NewRawResponse(403, "text/plain", "Access denied"),
		"a gateway's 200":    daytonasim.NewRawResponse(200, "application/json", "{}"),
	}, func(f fixture, audit *daytonasim.Response) {
		id := f.MustAcquire().ID
		f.sim.UpdateOptions(func(o *daytonasim.Options) { o.Profile = daytonasim.Legacy })
		f.Sys.SwitchScope(f)
		f.injectReadFault("/audit/organizations/*", daytonasim.Fault{Response: audit})
		f.assertNoTombstone(id)
		f.assertWriteCounts(1, 0)
	})
}

func TestScope_AcceptsKeyWithAuditPermission(t *testing.T) {
	f := newFixture(t, daytonasim.Options{})
	id := f.MustAcquire().ID
	f.sim.UpdateOptions(func(o *daytonasim.Options) { o.Profile = daytonasim.Legacy })
	f.Env["CRABBOX_DAYTONA_API_KEY"] = f.sim.AddKey(daytonasim.Key{
		Permissions: []daytonasim.Permission{daytonasim.DeleteSandboxes, daytonasim.ReadAuditLogs},
	})
	f.assertReleased(f.mustSucceed(f.Release(id)), lease.Destroyed)
}
