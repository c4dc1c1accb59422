package agentsandbox

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"net/http"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// sandboxNameAnnotation names a claim's warm sandbox, and remains when the claim expires.
	sandboxNameAnnotation = controllerDomain + "sandbox-name"
	// nameHashLabel is the only link from a PersistentVolumeClaim to a deleted sandbox.
	nameHashLabel = controllerDomain + "sandbox-name-hash"
)

// addLeftovers adds to proof the remaining sandboxes and volume claims of the claim with uid.
// sandboxNames are the possible names of its sandbox. A Role may lack the permission to list them,
// which does not block a release, but leaves its clean-up unverified.
func (c *client) addLeftovers(ctx context.Context, proof *lease.Proof, namespace, uid string, sandboxNames []string) error {
	collectLeftovers := func(r resource, selector string) (names []string, _ error) {
		objects, err := c.list(ctx, r, namespace, selector)
		if isAccessRefused(err) {
			proof.Leftovers = append(proof.Leftovers,
				fmt.Sprintf("any %s in namespace %s that matches %q (not checked: no permission to list %s)", r.kind, namespace, selector, r.Resource))
			return nil, nil
		}
		for _, object := range objects {
			names = append(names, object.GetName())
			proof.Leftovers = append(proof.Leftovers, fmt.Sprintf("%s %s/%s", r.kind, namespace, object.GetName()))
		}
		return names, err
	}
	orphans, err := collectLeftovers(sandboxes, claimUIDLabel+"="+uid)
	var hashes []string
	for _, name := range slices.Concat(sandboxNames, orphans) {
		hashes = append(hashes, hashSandboxName(name))
	}
	if err == nil && len(hashes) > 0 {
		_, err = collectLeftovers(volumeClaims, nameHashLabel+" in ("+strings.Join(hashes, ",")+")")
	}
	return err
}

// isAccessRefused also checks the status code, since an access proxy sends its own error body, or returns 404 for the path.
func isAccessRefused(err error) bool {
	response, ok := errors.AsType[*responseError](err)
	return errors.Is(err, diagnostic.ErrDenied) || ok && (response.code == http.StatusForbidden || response.code == http.StatusNotFound)
}

// hashSandboxName follows NameHash in kubernetes-sigs/agent-sandbox, controllers/sandbox_controller.go.
func hashSandboxName(sandboxName string) string {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(sandboxName))
	return fmt.Sprintf("%08x", hash.Sum32())
}
