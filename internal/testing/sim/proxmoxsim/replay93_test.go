package proxmoxsim_test

import (
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/observed"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// The 9.3 recording is not one scenario, so each case has its own precondition. The cases for uploads,
// imports and the agent's files and commands are not replayed here.
func TestDialect93_MatchesRecording(t *testing.T) {
	t.Parallel()
	type precondition func(*proxmoxsim.Server)
	noPrecondition := func(*proxmoxsim.Server) {}
	revokePrivilege := func(path, privilege string) precondition {
		return func(s *proxmoxsim.Server) { s.RevokePrivileges(proxmoxsim.TokenID, path, privilege) }
	}
	withoutCloudInit := revokePrivilege("/vms", "VM.Config.Cloudinit")
	enforceUniqueVMIDs := func(s *proxmoxsim.Server) {
		s.RemoveGuest(341)
		s.SetNextID(proxmoxsim.NextID{Enforce: true, Unique: true})
	}
	preconditions := map[string]precondition{
		"nextid taken": noPrecondition, "nextid free": noPrecondition,
		"nextid used before": enforceUniqueVMIDs, "nextid above the range": enforceUniqueVMIDs, "nextid taken, enforced": enforceUniqueVMIDs,
		"clone to a VMID used before": enforceUniqueVMIDs, "clone above the range": enforceUniqueVMIDs,
		"nextid below the range": func(s *proxmoxsim.Server) { s.SetNextID(proxmoxsim.NextID{Enforce: true, Lower: 1000}) },

		"storages for os templates, no right": revokePrivilege("/storage/local", "Datastore.Audit"),
		"list content, AllocateTemplate only": noPrecondition,
		"claim with a stale digest":           noPrecondition, "container claim with a stale digest": noPrecondition, "claim with an empty digest": noPrecondition,
		"stop with digest": noPrecondition, "stop with uid": noPrecondition, "delete with digest": noPrecondition, "delete with uid": noPrecondition,
		"set a lock": noPrecondition, "stop a protected VM": noPrecondition,

		"ipconfig0 with VM.Config.Network alone": withoutCloudInit, "ciuser with VM.Config.Network alone": withoutCloudInit,
		"nameserver with VM.Config.Network alone": withoutCloudInit, "searchdomain with VM.Config.Network alone": withoutCloudInit,
		"cicustom with no right on its storage": noPrecondition, "cicustom with Datastore.Audit on its storage": noPrecondition,
	}
	var differences []observed.Difference
	for _, e := range observed.LoadRecording[exchange](t, "proxmox-9.3.jsonl") {
		applyPrecondition := preconditions[e.Case]
		if applyPrecondition == nil {
			continue
		}
		delete(preconditions, e.Case)
		r := &replay{client: startSimulator(t, proxmoxsim.Options{Standalone: true})}
		r.AddGuest(proxmoxsim.Guest{VMID: 331, Running: true, Config: proxmoxsim.Config{"protection": "1"}})
		r.AddGuest(proxmoxsim.Guest{VMID: 341})
		r.AddGuest(proxmoxsim.Guest{VMID: 9001, Config: proxmoxsim.Config{"template": "1"}})
		r.AddGuest(proxmoxsim.Guest{VMID: 4803134, Kind: proxmoxsim.LXC})
		applyPrecondition(r.Server)
		if strings.HasPrefix(e.Credential, "guide") {
			e.Credential = ""
		}
		recorded, simulated := r.replayExchange(e)
		differences = append(differences, observed.CompareFields(e.Case, recorded, simulated)...)
	}
	assertEqual(t, "cases missing from the recording", len(preconditions), 0)
	observed.CheckDifferences(t, differences, nil)
}

func TestDialect93_AssignsUIDToEachGuest(t *testing.T) {
	t.Parallel()
	c := startSimulator(t, proxmoxsim.Options{})
	c.assertOutcome(cloneVM, "task OK")
	c.assertOutcome("GET "+vmPath+"/config", `"meta":"rtime=`, ",uid=")
	c.assertOutcome("GET "+vmPath+"/status/current", `"uid":"`)
	c.assertOutcome("GET /cluster/resources?type=vm", `"uid":"`)
}

func TestRewordErrors_ReplacesEveryErrorMessage(t *testing.T) {
	t.Parallel()
	c := startSimulator(t, proxmoxsim.Options{RewordErrors: true})
	c.assertOutcome("GET "+vmPath+"/config", "500 ", "!exist")
	c.assertOutcome("GET /cluster/nextid?vmid=9000", "400 ", `"errors":{"vmid":`, "!in use", "!verification")
	c.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneStub, Fail: "no space"})
	c.assertOutcome(cloneVM, "task ", "!task OK", "!space", "!failed")
}
