package agentsandbox

import (
	"context"
	"fmt"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// claimUIDLabel is the label that the controller sets on a claim's pods, regardless of their names.
const claimUIDLabel = controllerDomain + "claim-uid"

// ProveAbsent reads the claim again, now that the scope is verified: another cluster
// sends an identical NotFound.
func (c *connection) ProveAbsent(ctx context.Context, target engine.Target, last engine.Observation) (lease.Proof, error) {
	namespace := c.resolveNamespace(target.Location)
	observed, err := c.observeClaim(ctx, namespace, target.Address)
	m, lastMachine := observed.Machine, last.Machine
	evidence := fmt.Sprintf("the API server has no such claim in namespace %q", namespace)
	switch {
	case err != nil:
		return lease.Proof{}, err
	case m != nil && (lastMachine == nil || m.NativeID != lastMachine.NativeID):
		return lease.Proof{}, engine.NewBusyError("a claim named %q was created during the absence check", target.Address)
	case m != nil:
		evidence = fmt.Sprintf("an unrelated claim, %s, has the name in namespace %q", m.NativeID, namespace)
	}
	uid := target.Identity[claimUID]
	if uid == "" {
		return lease.Proof{Evidence: evidence}, nil
	}
	// Another client's background or orphaning delete removes the claim and orphans the workload.
	pod, err := c.findRemainingPod(ctx, namespace, uid)
	if err != nil {
		return lease.Proof{}, err
	}
	if pod != "" {
		return lease.Proof{}, engine.NewBusyError("the claim is deleted, but its pod %q still exists; if it remains, delete the Sandbox of that name in namespace %q", pod, namespace)
	}
	var sandboxNames []string
	if m == nil { // a cold sandbox has its claim's name, which is ambiguous if an unrelated claim has that name
		sandboxNames = append(sandboxNames, string(target.Address))
	}
	if name, ok := c.warmSandboxes.Load(uid); ok {
		sandboxNames = append(sandboxNames, fmt.Sprint(name))
	}
	proof := lease.Proof{Evidence: evidence + ", and no pod of the claim is left"}
	err = c.addLeftovers(ctx, &proof, namespace, uid, sandboxNames)
	return proof, err
}

// findRemainingPod returns the name of one of the claim's pods, or "" if there is none.
func (c *client) findRemainingPod(ctx context.Context, namespace, uid string) (string, error) {
	remaining, err := c.list(ctx, pods, namespace, claimUIDLabel+"="+uid)
	if len(remaining) == 0 {
		return "", err
	}
	return remaining[0].GetName(), nil
}
