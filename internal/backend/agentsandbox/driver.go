// Package agentsandbox leases SandboxClaims from the Kubernetes Agent Sandbox controller. A lease
// is one claim, identified by its UID, in a namespace that is also identified by its UID. The sandbox and the pod
// of a claim are managed by the controller, which may replace them.
package agentsandbox

import (
	"context"
	"fmt"
	"sync"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Kind is the backend's name, and the name of its settings block.
const Kind lease.Kind = "agent_sandbox"

const (
	claimUID = "claim_uid"
	// serviceAccountDir is where Kubernetes mounts a pod's own credentials.
	serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// Driver describes the backend.
var Driver = backend.Driver{
	Kind:  Kind,
	Block: string(Kind),
	Capabilities: backend.Capabilities{
		Scope: "namespace UID", Address: "claim name", Identity: []string{claimUID}, NativeExpiry: true,
	},
	ParseSpec:   parseSpec,
	CheckCreate: checkCreate,
	Open:        func(o backend.Options) (backend.Connection, error) { return open(o, serviceAccountDir) },
}

// A connection is the backend on one cluster.
type connection struct {
	engine.NoReservations
	*client
	// defaultNamespace is searched when no lease specifies a namespace.
	defaultNamespace string
	checked          cache.OnceOK
	// warmSandboxes maps the UID of each claim that this run has read to the name of its warm sandbox.
	warmSandboxes sync.Map
}

func open(o backend.Options, accountDir string) (backend.Connection, error) {
	config, namespace, err := loadConfig(o, accountDir)
	if err != nil {
		return nil, err
	}
	config.UserAgent = o.UserAgent
	c, err := newClient(config)
	if err != nil {
		return nil, err
	}
	return &connection{client: c, defaultNamespace: namespace}, nil
}

func (c *connection) resolveNamespace(location lease.Location) string {
	if location == "" {
		return c.defaultNamespace
	}
	return string(location)
}

// Scope is the namespace's UID, which differs in another cluster and once it has been recreated.
func (c *connection) Scope(ctx context.Context, location lease.Location) (lease.Installation, error) {
	name := c.resolveNamespace(location)
	namespace, err := c.get(ctx, namespaces, "", name)
	if err != nil {
		return lease.Installation{}, err
	}
	if namespace == nil {
		return lease.Installation{}, fmt.Errorf("the cluster at %s has no namespace %q: check the context; if the namespace "+
			"was deleted, end its leases with `terraform-provider-crabbox forget`", c.host, name)
	}
	return lease.Installation{Scope: lease.Scope("namespace:" + namespace.GetUID())}, nil
}

// Observe reads the claim at the target's address.
func (c *connection) Observe(ctx context.Context, target engine.Target) (engine.Observation, error) {
	observation, err := c.observeClaim(ctx, c.resolveNamespace(target.Location), target.Address)
	if h, found := observation.Handle.(handle); found && target.Acquired {
		h.addFault(ctx, observation.Machine)
	}
	return observation, err
}

// observeClaim returns no machine only if the API server itself reports that there is no such claim.
func (c *connection) observeClaim(ctx context.Context, namespace string, name lease.Address) (engine.Observation, error) {
	object, err := c.get(ctx, claims, namespace, string(name))
	if object == nil {
		return engine.Observation{}, err
	}
	if name := object.GetAnnotations()[sandboxNameAnnotation]; name != "" {
		c.warmSandboxes.Store(string(object.GetUID()), name)
	}
	return c.newObservation(object)
}

// List returns the namespace's claims that are labeled with a lease ID.
func (c *connection) List(ctx context.Context, location lease.Location) ([]lease.Machine, error) {
	return c.listMachines(ctx, location, leaseIDLabel)
}

// Find selects, on the API server, the claims that are labeled with one lease ID or name.
func (c *connection) Find(ctx context.Context, q engine.Query) ([]lease.Machine, error) {
	key, value := q.Label()
	return c.listMachines(ctx, q.Location, selectableLabels[key]+"="+value)
}

func (c *connection) listMachines(ctx context.Context, location lease.Location, selector string) ([]lease.Machine, error) {
	objects, err := c.list(ctx, claims, c.resolveNamespace(location), selector)
	if err != nil {
		return nil, err
	}
	machines := make([]lease.Machine, len(objects))
	for i := range objects {
		machines[i] = parseMetadata(&objects[i])
	}
	return machines, nil
}
