package proxmox_test

import (
	"net/http"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestDiagnose_ReportsEachProblem(t *testing.T) {
	type results = map[string]backend.Result
	// expected contains only the checks that do not pass.
	expectResults := func(expected results, arrange func(*proxmoxsim.Server)) func(*fixture) {
		return func(f *fixture) {
			f.sim.GrantPrivileges(proxmoxsim.TokenID, "/nodes", "Sys.Audit")
			f.sim.GrantPrivileges(proxmoxsim.TokenID, "/storage/local", "Datastore.AllocateSpace")
			arrange(f.sim)
			defer f.expectNoWrites()()
			connection, err := f.Connect()
			env.Must(f, err)
			actual := results{}
			for _, check := range connection.Diagnose(f.Context()) {
				if check.Result != backend.Pass {
					actual[check.Name] = check.Result
				}
			}
			assertEqual(f, "checks", actual, expected)
		}
	}
	const pool = "/pool/" + proxmoxsim.Pool
	runCases(t, vm, proxmoxsim.Options{PoolScoped: true}, map[string]func(*fixture){
		"no problem":    expectResults(results{}, func(*proxmoxsim.Server) {}),
		"unique VMIDs":  expectResults(results{}, func(s *proxmoxsim.Server) { s.SetNextID(uniqueVMIDs) }),
		"no agent":      expectResults(results{"rights": backend.Warn}, revokePrivilege(pool, "VM.GuestAgent.Audit")),
		"no delete":     expectResults(results{"rights": backend.Fail}, revokePrivilege(pool, "VM.Allocate")),
		"no cloud-init": expectResults(results{"rights": backend.Fail}, revokePrivilege(pool, "VM.Config.Cloudinit")),
		"no snippets":   expectResults(results{"snippets": backend.Warn}, revokePrivilege("/storage/local", "Datastore.AllocateSpace")),
		"no CPU count":  expectResults(results{"vcpus": backend.Warn}, revokePrivilege("/nodes", "Sys.Audit")),
		"no quorum":     expectResults(results{"quorum": backend.Fail, "absence": backend.Fail}, revokePrivilege("/", "Sys.Audit")),
		"a lost guest list": expectResults(results{"absence": backend.Fail}, func(s *proxmoxsim.Server) {
			s.InjectFault(proxmoxsim.Fault{Path: "/cluster/nextid", Before: func(proxmoxsim.Request) { s.SetGuestListLost(true) }})
		}),
		"an unusable nextid": expectResults(results{"absence": backend.Fail}, func(s *proxmoxsim.Server) {
			s.InjectFault(proxmoxsim.Fault{Path: "/cluster/nextid", Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(http.StatusNotFound, "")})
		}),
		"a revoked token": expectResults(results{"reach": backend.Fail}, func(s *proxmoxsim.Server) { s.RevokeToken(proxmoxsim.TokenID) }),
	})
}
