//go:build bench && linux

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/proxmoxsimtest"
)

const (
	poolRounds               = 3
	claimRequestCount metric = "requests of a claim"
	// The health check is the same on each variant, and first passes after 10 seconds.
	slowContainer = `image = "` + dockerenv.Image + `"
  command = ["sh", "-c", "sleep 10 && touch /tmp/ready && exec sleep 86400"]`
	healthcheck = `{
  test = ["CMD", "test", "-e", "/tmp/ready"]
  interval = "250ms"
  retries = 200
}`
)

// measureApply times an apply whose lease is ready when it returns.
func measureApply(stack *e2e.Fixture) sample {
	elapsed := measureMilliseconds(func() { stack.Apply().AssertOK("1 added") })
	stack.Destroy().AssertOK()
	return sample{apply: elapsed}
}

// measureClaim fills a pool of size 1, which is not timed, and claims its machine.
func measureClaim(t *testing.T, variables map[string]string, spec string, countRequests func() int) sample {
	job := e2e.NewFixture(t, "tofu", variables).WithPluginTLS()
	platform := job.NewSibling()
	platform.Configure(fmt.Sprintf("resource \"crabbox_pool\" \"p\" {\n name = \"ci\"\n size = 1\n %s\n}", spec))
	platform.Apply().AssertOK()
	defer platform.Destroy()
	job.Configure(e2e.FormatNamedLease("a", "job", `from_pool = "ci"`, `ttl = "1h"`))
	requestCountBefore := countRequests()
	elapsed := measureMilliseconds(func() { job.Apply().AssertOK("1 added") })
	measured := sample{apply: elapsed, claimRequestCount: float64(countRequests() - requestCountBefore)}
	if !job.ReadState()["a"].Ready {
		t.Fatal("the claimed machine is not ready")
	}
	job.Destroy().AssertOK()
	return measured
}

func TestPool_DockerClaimTime(t *testing.T) {
	setUpTofu(t)
	peerName, peerConfig := installPeer(t)
	e := newDockerEngine(t)
	claim := &variant{name: "from_pool", run: func(t *testing.T) sample {
		return measureClaim(t, e.env, "docker = {\n"+slowContainer+"\nhealthcheck = "+healthcheck+"\n}", func() int { return 0 })
	}}
	peer := &variant{name: peerName + " with `wait = true`", run: func(t *testing.T) sample {
		stack := e2e.NewFixture(t, "tofu", e.env).WithPluginTLS()
		stack.Env["TF_CLI_CONFIG_FILE"] = peerConfig
		stack.Must(stack.Write("versions.tf", strings.NewReplacer("terraform.local/crabbox/crabbox", peerSource, "crabbox", "docker").Replace(e2e.Header)))
		stack.Configure("resource \"docker_container\" \"a\" {\n name = \"peer\"\n wait = true\n" + slowContainer + "\nhealthcheck " + healthcheck + "\n}")
		return measureApply(stack)
	}}
	measureVariants(t, poolRounds, claim, peer)
	results.addComparison("A container that is healthy after 10 s, from a pool: apply", apply, inMilliseconds, claim, peer, newRatioTarget(1.0/8))
}

func TestPool_ProxmoxClaimTime(t *testing.T) {
	setUpTofu(t)
	spec := fmt.Sprintf("proxmox_vm = { node = %q, template_id = %d }", proxmoxsim.Node1, proxmoxsim.VMTemplate)
	options := proxmoxsim.Options{CloneTime: 3 * time.Second, BootTime: 20 * time.Second}
	claim := &variant{name: "from_pool", run: func(t *testing.T) sample {
		sim := proxmoxsimtest.Start(t, options)
		return measureClaim(t, sim.Env(), spec, func() int { return len(sim.Requests()) })
	}}
	create := &variant{name: "a create", run: func(t *testing.T) sample {
		stack := e2e.NewFixture(t, "tofu", proxmoxsimtest.Start(t, options).Env()).WithPluginTLS()
		stack.Configure(e2e.FormatNamedLease("a", "job", spec, `ttl = "1h"`))
		return measureApply(stack)
	}}
	measureVariants(t, poolRounds, claim, create)
	const workload = "A VM with a 3 s clone and a 20 s boot, from a pool: "
	results.addComparison(workload+"apply", apply, inMilliseconds, claim, create, newRatioTarget(1.0/15))
	results.addRow(row{workload: workload + "requests", unit: asNumber, measured: claim.samples[claimRequestCount], target: newInclusiveTarget(8)})
}
