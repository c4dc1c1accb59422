//go:build bench && linux

package bench

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// firstCopyVMID is above the default range, so that no copy has the VMID of a lease that the engine creates.
const firstCopyVMID = firstVMID + maxSize

// groupSize is the number of leases that share a name prefix, such as fleet/0/.
const groupSize = 1000

func formatFleetName(index int) lease.Name {
	return lease.Name(fmt.Sprintf("fleet/%d/%d", index/groupSize, index))
}

// populateFleet returns a new ledger with leaseCount open leases, each with a running VM, the name
// formatFleetName(index), the label team=fleet and a deadline in a day. The engine creates the first. The others
// are copies of its rows and its guest, because 10,000 creates take minutes.
func populateFleet(t *testing.T, sys *proxmoxtest.System, leaseCount int) *backendtest.Fixture {
	t.Helper()
	fixture := newDirectFixture(t, sys)
	request := fixture.NewRequest("", nil)
	request.Name, request.Labels, request.TTL = formatFleetName(0), lease.Labels{"team": "fleet"}, 24*time.Hour
	original := fixture.GetLease(fixture.MustAcquireRequest(request).ID)
	guest := sys.GetGuest(t, original.ID)
	env.Must(t, fixture.Ledger.Close())

	db, idStep := openSQL(t, fixture.LedgerPath), leaseIDCount/int64(leaseCount)
	newID := fmt.Sprintf("printf('cbx_%%012x', i * %d)", idStep)
	copyRows(t, db, "crabbox_leases", "id", original.ID, leaseCount-1, newID, "")
	copyRows(t, db, "crabbox_attempts", "lease_id", original.ID, leaseCount-1, newID, fmt.Sprint(firstCopyVMID, " + i"))
	copyRows(t, db, "crabbox_history", "lease_id", original.ID, leaseCount-1, newID, "")
	tx, err := db.BeginTx(t.Context(), nil)
	env.Must(t, err)
	for index := 1; index < leaseCount; index++ {
		copied := original
		request.Name = formatFleetName(index)
		copied.ID, copied.Name = lease.ID(fmt.Sprintf("cbx_%012x", int64(index)*idStep)), request.Name
		copied.Address, copied.Nonce, copied.Intent = lease.Address(strconv.Itoa(firstCopyVMID+index)), lease.NewNonce(), request.Fields()
		copied.Fingerprint, copied.Identity = copied.Intent.Fingerprint(), lease.Identity{}
		for key, uuid := range original.Identity {
			copied.Identity[key] = fmt.Sprintf("%08x%s", index, uuid[8:])
		}
		sys.Sim.AddGuest(proxmoxsim.Guest{VMID: firstCopyVMID + index, Running: true, Config: copyGuestConfig(guest.Config, original, copied)})
		_, err = tx.ExecContext(t.Context(), "UPDATE crabbox_attempts SET nonce = $2, fingerprint = $3, intent = $4, identity = $5 WHERE lease_id = $1",
			copied.ID, copied.Nonce, copied.Fingerprint, encodeJSON(t, copied.Intent), encodeJSON(t, copied.Identity))
		env.Must(t, err)
		_, err = tx.ExecContext(t.Context(), "INSERT INTO crabbox_names VALUES ($1, 1, '', $2, 0)", copied.ID, copied.Name)
		env.Must(t, err)
	}
	env.Must(t, tx.Commit())
	env.Must(t, db.Close())
	sys.Sim.PushStats()
	return fixture
}

func encodeJSON(t *testing.T, value any) string {
	t.Helper()
	encoded, err := json.Marshal(value)
	env.Must(t, err)
	return string(encoded)
}

// copyGuestConfig returns the config of original's guest with the name, identity and marker of copied.
func copyGuestConfig(config proxmoxsim.Config, original, copied lease.Lease) proxmoxsim.Config {
	config = maps.Clone(config)
	config["name"] = copied.ID.MachineName() + "-" + copied.Name.Digest(copied.Project)[:8]
	for key, uuid := range original.Identity {
		for _, option := range []string{"vmgenid", "smbios1"} {
			config[option] = strings.Replace(config[option], uuid, copied.Identity[key], 1)
		}
	}
	labels := copied.CreateMetadata("").Labels
	maps.Copy(labels, copied.Labels)
	labels[lease.LabelProvider] = "proxmox"
	config["description"] = "crabbox labels\n"
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		config["description"] += key + "=" + labels[key] + "\n"
	}
	return config
}
