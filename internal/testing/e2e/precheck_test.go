//go:build unix

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const ifExistsFail = `if_exists = "fail"`

// applyInSibling applies a configuration in another directory on the same ledger.
func (f leaseFixture) applyInSibling(blocks ...string) *Fixture {
	f.Helper()
	other := f.NewSibling()
	other.Configure(blocks...)
	other.Apply().AssertOK()
	return other
}

func TestReplace_RetiredIDRetainsMachine(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyVM()
		f.Configure(FormatFixedLease("a", idB, plainVM))
		f.Apply().AssertOK()
		f.assertNoWrites(func() {
			f.Configure(FormatFixedLease("a", idA, plainVM))
			f.RunCLI("plan").AssertFails("Error: lease_id_conflict (retired): "+idA, destroyCommand)

			block, user := formatUnknownValue(`"debian"`)
			f.Configure(block, FormatFixedLease("a", idA, `proxmox_vm = { node = "pve1", template_id = 9000, user = `+user+` }`))
			f.RunCLI("plan").AssertFails("Error: lease_id_conflict (retired): " + idA)

			// The plan for a tainted object does not pass the replaced object to the provider.
			f.RunCLI("taint", addressA).AssertOK()
			f.Apply().AssertFails("Error: lease_id_conflict (retired): " + idA)
		})
		f.assertVMCounts(2, 1)
		f.Destroy().AssertOK()
		f.assertVMCounts(2, 0)
	})
}

func TestReplace_RejectsUnavailableID(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyVM()
		f.Configure(FormatFixedLease("a", idB, plainVM))
		f.RunCLI("plan", "-out=saved").AssertOK()
		f.applyInSibling(FormatFixedLease("b", idB, largerVM))
		f.assertNoWrites(func() {
			f.RunCLI("apply", "saved").AssertFails("Error: lease_id_conflict (intent_changed): " + idB)
			f.RunCLI("plan").AssertFails("Error: lease_id_conflict (intent_changed): "+idB, "proxmox_vm.cores")

			block, cores := formatUnknownValue("8")
			f.Configure(block, FormatFixedLease("a", idB, `proxmox_vm = { node = "pve1", template_id = 9000, cores = `+cores+` }`))
			f.RunCLI("plan").AssertFails("Error: lease_id_conflict (intent_changed): " + idB)

			f.Configure(FormatFixedLease("a", idB, largerVM, ifExistsFail))
			f.RunCLI("plan").AssertFails("Error: lease_id_conflict (id_in_use): " + idB)
			f.RunCLI("taint", addressA).AssertOK()
			f.Apply().AssertFails("Error: lease_id_conflict (id_in_use): " + idB)

			f.Configure(FormatFixedLease("a", idC, "daytona = {}")) // Daytona has no credentials here
			f.Apply().AssertFails("Error: invalid_configuration")
		})
		f.assertVMCounts(2, 2)
	})
}

func TestReplace_RejectsExpiredOrReleasingID(t *testing.T) {
	runOnProxmox(t, func(f leaseFixture) {
		const shortTTL = `ttl = "1s"`
		other := f.NewSibling()
		other.Configure(FormatFixedLease("b", idB, plainVM, shortTTL))
		other.Apply() // the lease may expire before it is acquired
		f.Configure(FormatFixedLease("a", idA, plainVM))
		f.Apply().AssertOK()
		deadline, err := time.Parse(time.RFC3339, other.ReadState()["b"].ExpiresAt)
		f.Must(err)
		time.Sleep(time.Until(deadline))

		f.Configure(FormatFixedLease("a", idB, plainVM, shortTTL))
		f.RunCLI("plan").AssertFails("Error: lease_id_conflict (expired): " + idB)

		other.Env["CRABBOX_PROXMOX_TOKEN_SECRET"] = "wrong"
		other.Destroy("-refresh=false").AssertFails()
		f.RunCLI("plan").AssertFails("Error: lease_id_conflict (retired): " + idB)
		f.assertVMCounts(2, 2)
	})
}

func TestReplace_ValidatesKnownValuesBeforeDelete(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyVM()
		block, user := formatUnknownValue(`"not a user"`)
		vm := `proxmox_vm = { node = "pve1", template_id = 9000, user = ` + user + `, cores = %d }`
		f.assertNoWrites(func() {
			f.Configure(block, FormatFixedLease("a", idB, fmt.Sprintf(vm, 0)))
			f.Apply().AssertFails("invalid_configuration", "proxmox_vm.cores")
			f.Configure(block, FormatFixedLease("a", idB, fmt.Sprintf(vm, 2), `docker = { image = "debian" }`))
			f.Apply().AssertFails("invalid_configuration", "proxmox_vm and docker")
		})

		// Terraform deletes before the value is known. The plan warns, and the error mentions the released lease.
		f.Configure(block, FormatFixedLease("a", idB, fmt.Sprintf(vm, 2)))
		failed := f.Apply().AssertFails("Warning: replacement_unchecked: "+idA, "create_before_destroy", "proxmox_vm.user")
		if _, text, _ := strings.Cut(failed.Output, "Error: invalid_configuration"); !strings.Contains(text, idA) {
			f.Errorf("the error does not mention the ID of the released lease:\n%s", failed.Output)
		}
		f.assertVMCounts(1, 0)
	})
}

func TestCreateBeforeDestroy_InvalidUnknownValueRetainsMachine(t *testing.T) {
	runOnProxmoxWithOldestCLIs(t, func(f leaseFixture) {
		f.applyVM(createBeforeDestroy)
		block, user := formatUnknownValue(`"not a user"`)
		f.Configure(block, FormatFixedLease("a", idB, createBeforeDestroy, `proxmox_vm = { node = "pve1", template_id = 9000, user = `+user+` }`))
		f.assertNoWrites(func() { f.Apply().AssertFails("Error: invalid_configuration", "proxmox_vm.user") })
		f.assertVMCounts(1, 1)

		// The old object's Delete must not treat the new lease as another holder's.
		f.Configure(FormatFixedLease("a", idB, createBeforeDestroy, plainVM, ifExistsFail))
		f.Apply().AssertOK()
		f.assertVMCounts(2, 1)
	})
}
