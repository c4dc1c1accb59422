package proxmoxsim_test

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestClone_ExposesConfigAtEachStep(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		request, guest      string
		step                proxmoxsim.Step
		config              []string
		guestCountAfterKill int
	}{
		"a forked VM clone has no config":       {cloneVM, vmPath, proxmoxsim.CloneForked, []string{"does not exist"}, 0},
		"a VM stub has no marker":               {cloneVM, vmPath, proxmoxsim.CloneStub, []string{`"description":" qmclone temporary file"`, `"lock":"clone"`, "!vmgenid"}, 1},
		"the first disk copy writes the marker": {cloneVM, vmPath, proxmoxsim.CloneMarked, []string{`"description":"marker"`, `"lock":"clone"`, "vmgenid", "ide2", `!"scsi0"`}, 1},
		"a VM is unlocked before the task ends": {cloneVM, vmPath, proxmoxsim.CloneUnlocked, []string{`"scsi0"`, `"memory":"2048"`, "Copy-of-VM-debian-13", "!lock", "!template"}, 1},
		"a CT clone starts with the marker":     {cloneCT, ctPath, proxmoxsim.CloneForked, []string{`"description":"marker\n"`, `"lock":"create"`, "!rootfs"}, 1},
		"a CT create starts without the marker": {createCT, ctPath, proxmoxsim.CreateStub, []string{`"lock":"create"`, "!description"}, 1},
		"one write sets the marker and unlocks": {createCT, ctPath, proxmoxsim.CreateMarked, []string{`"marker\n"`, `"memory":512`, "local-lvm:vm-200-disk-0,size=8G", "!lock"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startSimulator(t, proxmoxsim.Options{})
			gate := c.PauseAt(tt.step)
			upid := getData[string](c, tt.request)
			<-gate.Reached()
			c.assertOutcome("GET "+tt.guest+"/config", tt.config...)
			c.assertOutcome("GET /nodes/pve1/tasks", "!UPID")
			c.assertOutcome("GET /nodes/pve1/tasks?source=active", `"status":"RUNNING"`)
			gate.Open()
			assertEqual(t, "exit status", c.getExitStatus(upid), "task OK")
			c.assertOutcome("DELETE "+tt.guest, "task OK")

			c.InjectStepFault(proxmoxsim.StepFault{Step: tt.step, Fail: proxmoxsim.StorageLockTimeout})
			c.assertOutcome(tt.request, "task ", proxmoxsim.StorageLockTimeout)
			assertEqual(t, "guests after a failure", len(c.ListCreatedGuests()), 0)

			c.InjectStepFault(proxmoxsim.StepFault{Step: tt.step, Kill: true})
			c.assertOutcome(tt.request, "task unexpected status")
			c.assertOutcome("GET "+tt.guest+"/config", tt.config...)
			assertEqual(t, "guests after a kill", len(c.ListCreatedGuests()), tt.guestCountAfterKill)
		})
	}
}

func TestCreate_SimulatesErrorsAndTasks(t *testing.T) {
	t.Parallel()
	runScenarios(t, map[string]scenario{
		"invalid requests return errors": {run: func(c *client) {
			c.assertOutcome(cloneVM+"&storage=local-lvm", "500 parameter 'storage' not allowed for linked clones")
			c.assertOutcome(cloneVM+"&full=1&storage=nas", "500 storage 'nas' does not exist")
			c.assertOutcome(cloneVM+"&target=pve2", "500 can't clone VM to node 'pve2' (VM uses local storage)")
			c.assertOutcome(cloneVM+"&pool=x", "403 Permission check failed (pool 'x' does not exist)")
			c.assertOutcome(createCT+".tar", "task unable to create CT 200 - volume")
			c.assertOutcome(createCT+"&ssh-public-keys=ssh-ed25519+invalid", "500 SSH public key validation error")
			c.RevokePrivileges(proxmoxsim.TokenID, "/sdn/zones/localnetwork/vmbr0")
			c.assertOutcome(cloneVM, "403 Permission check failed (/sdn/zones/localnetwork/vmbr0, SDN.Use)")
			assertEqual(c.t, "guests", len(c.ListCreatedGuests()), 0)
		}},
		"a VMID conflict never modifies the existing guest": {run: func(c *client) {
			c.AddGuest(proxmoxsim.Guest{VMID: 200})
			c.assertOutcome(cloneVM, "500 unable to create VM 200: config file already exists")
			c.assertOutcome(createCT, "500 VM 200 already exists on node 'pve1'")
			c.MigrateGuest(200, proxmoxsim.Node2)
			c.assertOutcome(cloneVM, "task close (rename) atomic file '/etc/pve/nodes/pve1/qemu-server/200.conf' failed: File exists")
			assertEqual(c.t, "guests created", c.Counts().GuestsCreated, 0)
			assertEqual(c.t, "writes to foreign guests", len(c.ListForeignWrites()), 0)
		}},
		"the conflicting clone fails in its task": {run: func(c *client) {
			conflicting, succeeding := c.PauseAt(proxmoxsim.CloneForked), c.PauseAt(proxmoxsim.CloneStub)
			upid := getData[string](c, cloneVM)
			<-conflicting.Reached()
			c.assertOutcome(cloneVM, "task running")
			assertEqual(c.t, "clones in progress", c.Counts().ClonesInProgress, 2)
			conflicting.Open()
			assertEqual(c.t, "exit status of the conflicting clone", c.getExitStatus(upid), "task can't lock file '/var/lock/qemu-server/lock-200.conf' - got timeout")
			c.assertOutcome("POST /nodes/pve1/qemu/9000/clone newid=201", "task OK")
			succeeding.Open()
			c.WaitUntilIdle()
			assertEqual(c.t, "guests", len(c.ListCreatedGuests()), 2)
		}},
		"container clones cannot overlap": {run: func(c *client) {
			c.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneMarked, Kill: true})
			c.assertOutcome(cloneCT, "task unexpected status")
			c.assertOutcome(cloneCT, "500 CT is locked (disk)")
			c.Unlock(proxmoxsim.CTTemplate)
			c.assertOutcome(cloneCT, "500 CT 200 already exists on node 'pve1'")
		}},
		"a clone moves and then joins its pool": {proxmoxsim.Options{SharedTemplates: true, PoolScoped: true}, func(c *client) {
			const movedPath = "/nodes/pve2/qemu/200"
			c.assertOutcome(cloneVM, "403 Permission check failed {")
			gate := c.PauseAt(proxmoxsim.CloneMoved)
			c.assertOutcome(cloneVM+"&target=pve2&pool=leases", "task running")
			c.assertOutcome("GET "+movedPath+"/config", "403")
			gate.Open()
			c.WaitUntilIdle()
			c.assertOutcome("GET "+movedPath+"/config", "marker")
			c.assertOutcome("GET "+vmPath+"/config", "does not exist")
			c.assertOutcome("DELETE "+movedPath, "task OK")
			c.assertOutcome("GET "+movedPath+"/config", "403")
			c.assertOutcome(createCT+"&pool=leases&tags=a", "403 Permission check failed (/vms/200, VM.Config.Options)")
			c.assertOutcome(createCT+"&pool=leases&start=1", "task OK")
			c.assertOutcome("GET "+ctPath+"/status/current", `"status":"running"`)
		}},
		"only a root ticket sets keyctl": {run: func(c *client) {
			c.assertOutcome(createCT+"&features=nesting=1,keyctl=0", "403", "(except nesting) is only allowed for root@pam")
			c.assertOutcome(createCT+"&unprivileged=0", "403 Permission check failed (/, Sys.Modify)")
			c.loginAsRoot()
			c.assertOutcome(createCT+"&features=keyctl=1&net0=ip=dhcp,bridge=vmbr0,name=eth0", "task OK")
			c.assertOutcome("GET "+ctPath+"/config", `"unprivileged":1`, "name=eth0,bridge=vmbr0,hwaddr=BC:24:11:", ",ip=dhcp,type=veth", "!ostemplate")
		}},
		"a task is listed under the source, for its own token": {run: func(c *client) {
			c.InjectStepFault(proxmoxsim.StepFault{Step: proxmoxsim.CloneMarked, Warn: "slow"})
			upid := getData[string](c, cloneVM)
			assertEqual(c.t, "exit status", c.getExitStatus(upid), "task WARNINGS: 1")
			c.assertOutcome("GET "+formatTaskPath(upid)+"/status", `"id":"9000"`, `"tokenid":"terraform"`, `"type":"qmclone"`)
			c.assertOutcome("GET "+formatTaskPath(upid)+"/log", "creating a clone of VM 9000 with ID 200", "TASK WARNINGS: 1", `"total":`)
			c.AddToken("crabbox@pve!other", "x")
			c.useToken("crabbox@pve!other", "x")
			c.assertOutcome("GET "+formatTaskPath(upid)+"/status", "403 Permission check failed (/nodes/pve1, Sys.Audit)")
			c.ClearTaskHistory()
			c.assertOutcome("GET "+formatTaskPath(upid)+"/status", "400", `"upid":"no such task"`)
		}},
		"an aborted clone cleans up": {run: func(c *client) {
			gate := c.PauseAt(proxmoxsim.CloneStub)
			upid := getData[string](c, cloneVM)
			<-gate.Reached()
			c.assertOutcome("DELETE "+formatTaskPath(upid), "200")
			gate.Open()
			assertEqual(c.t, "exit status", c.getExitStatus(upid), "task clone failed: interrupted by signal")
			assertEqual(c.t, "guests", len(c.ListCreatedGuests()), 0)
		}},
		"a failed fork leaves a container's stub": {run: func(c *client) {
			c.FailNextFork()
			c.assertOutcome(createCT, "500 got no worker upid - start worker failed")
			c.assertOutcome("GET "+ctPath+"/config", `"lock":"create"`)
		}},
	})
}
