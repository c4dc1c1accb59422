//go:build bench && linux

package bench

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/pgenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/proxmoxsimtest"
)

// TestConnections_StayBelowPostgreSQLLimit applies many jobs concurrently, on a PostgreSQL with the default max_connections.
func TestConnections_StayBelowPostgreSQLLimit(t *testing.T) {
	const jobCount, leaseCount = 40, 5
	setUpTofu(t)
	sim := proxmoxsimtest.Start(t, proxmoxsim.Options{BootTime: 30 * time.Second})
	vars := sim.Env()
	vars["CRABBOX_LEDGER"] = pgenv.New(t, "max_connections=100").NewDatabase(t)
	observer, err := pgx.Connect(t.Context(), vars["CRABBOX_LEDGER"])
	env.Must(t, err)
	defer func() { env.Must(t, observer.Close(t.Context())) }()

	spec := fmt.Sprintf("proxmox_vm = { node = %q, template_id = %d }", proxmoxsim.Node1, proxmoxsim.VMTemplate)
	var running sync.WaitGroup
	defer running.Wait()
	for job := range jobCount {
		stack, _ := newLeases(t, vars, leaseCount, spec)
		running.Go(func() {
			if result, err := stack.Run(stack.CLI, "apply", "-auto-approve"); err != nil || result.ExitCode != 0 {
				t.Errorf("job %d: %v\n%s", job, err, result.Output)
			}
		})
	}
	done := make(chan struct{})
	go func() { running.Wait(); close(done) }()

	var peakCount float64
	for finished := false; !finished; {
		var openCount float64
		const countQuery = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
		env.Must(t, observer.QueryRow(t.Context(), countQuery).Scan(&openCount))
		peakCount = max(peakCount, openCount)
		select {
		case <-done:
			finished = true
		case <-time.After(200 * time.Millisecond):
		}
	}
	assertVMs(t, sim, jobCount*leaseCount)
	results.addRow(row{
		workload: fmt.Sprintf("%d jobs of %d slow VMs: peak PostgreSQL connections", jobCount, leaseCount),
		unit:     asNumber, measured: series{peakCount}, target: newExclusiveTarget(100, asNumber),
	})
}
