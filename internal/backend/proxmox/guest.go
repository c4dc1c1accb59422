package proxmox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A guestRef is a guest's location in the API, until it migrates.
type guestRef struct {
	kind *kind
	node string
	vmid number
}

func (r guestRef) String() string { return fmt.Sprintf("%s %d on %s", r.kind.noun, r.vmid, r.node) }

func (r guestRef) formatPath(suffix string) string {
	return formatNodePath(r.node, "/"+r.kind.path+"/"+r.vmid.String()+suffix)
}

// toMachine returns the fields that a guest's list row provides.
func (r guestRef) toMachine() lease.Machine {
	return lease.Machine{
		Kind: r.kind.lease, Address: lease.Address(r.vmid.String()), Location: lease.Location(r.node), NativeID: r.vmid.String(),
	}
}

// A guest is one observation of a VM or a container.
type guest struct {
	guestRef
	engine.NoNativeExpiry
	api    *api
	config config
	powerState
	// createErr is the error of the task that created the guest, or nil.
	createErr error
	// unbound means that the lease is not yet bound to the guest, so set-up has not begun.
	unbound bool
	// acquired means that set-up has finished.
	acquired bool
	// isVerified means that the latest request has verified config, after a write of this process that
	// excludes a pending task. The next task then needs no check of its own.
	isVerified bool
	// skipReadiness is copied from engine.Target.SkipReadiness.
	skipReadiness bool
	// spec is set during an acquisition, and recordedNode is the guest's node in the ledger.
	spec         lease.Spec
	recordedNode string
	cluster      *cluster
}

func (c *cluster) readGuest(ctx context.Context, ref guestRef) (*guest, error) {
	options, err := c.api.readConfig(ctx, ref)
	if err != nil {
		return nil, err
	}
	return &guest{guestRef: ref, api: c.api, cluster: c, config: options}, nil
}

func (a *api) readConfig(ctx context.Context, ref guestRef) (config, error) {
	operation := "reading " + ref.String()
	options, err := getJSON[config](ctx, a, operation, ref.formatPath("/config"))
	if err == nil && options["digest"] == "" {
		err = newBadResponseError(operation)
	}
	return options, err
}

// errHidden reports a guest that exists and is not visible to the caller. The guest may be moving into the
// caller's pool, or out of it.
var errHidden = errors.New("is in use by a guest that the credential may not read; grant VM.Audit on it, or add it to its pool again")

// locateGuest returns the guest at a VMID, on any node and of either kind, or nil if there is none.
// No node's response proves that a guest is deleted: it may have migrated, or be hidden.
func (c *cluster) locateGuest(ctx context.Context, hint guestRef) (*guest, error) {
	if hint.node != "" {
		if g, err := c.readGuest(ctx, hint); !isNodeOrGuestError(err) {
			return g, err
		}
	}
	if inUse, err := c.isVMIDInUse(ctx, hint.vmid); err != nil || !inUse {
		return nil, err
	}
	rows, err := c.listResources(ctx)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if row.VMID != hint.vmid {
			continue
		}
		g, err := c.readGuest(ctx, row.guestRef())
		return g, retryIfMoved(c.detectRemovedNode(ctx, row.guestRef(), err))
	}
	return nil, engine.MarkTransient(fmt.Errorf("VMID %d %w", hint.vmid, errHidden))
}

// retryIfMoved marks err as transient if the guest was moved from its node or its pool since the last request.
func retryIfMoved(err error) error {
	if errorMatches(err, noSuchGuest) || isForbidden(err) {
		return markTransient(err)
	}
	return err
}

// toMachine returns the fields that are derived from the config.
func (g *guest) toMachine() lease.Machine {
	m := g.guestRef.toMachine()
	m.Name, m.Labels = g.config[g.kind.nameOption], readLabels(g.config["description"])
	m.Identity = lease.Identity{identityKeyMAC: g.config.mac()}
	if g.kind == qemu {
		m.Identity = lease.Identity{
			identityKeyGeneration: g.config.generation(), identityKeySMBIOS: strings.ToLower(g.config.properties("smbios1").getValue("uuid")),
		}
	}
	maps.DeleteFunc(m.Identity, func(_, value string) bool { return value == "" })
	m.Lock, m.RecordsRenewals, m.LastRenewal = g.describeLock(), true, parseRenewal(m.Labels[labelRenewal])

	m.Outputs = lease.EncodeFields(map[string]string{OutputNode: g.node, OutputGeneration: m.Identity[identityKeyGeneration]})
	if m.Outputs[OutputVMID] = json.RawMessage(g.vmid.String()); m.Identity[identityKeyGeneration] == "" {
		delete(m.Outputs, OutputGeneration)
	}
	if user := g.loginUser(); user != "" {
		maps.Copy(m.Outputs, lease.EncodeFields(map[string]string{OutputSSHUser: user}))
	}
	return m
}

// loginUser is the user for whom the SSH keys are installed. It is empty for a VM that uses its image's default.
func (g *guest) loginUser() string {
	if g.kind == lxc {
		return "root"
	}
	return g.config["ciuser"]
}

// isUnfinished reports whether the guest is being created or destroyed, or was when its worker was killed.
func (g *guest) isUnfinished() bool {
	lock := g.config["lock"]
	return lock == "clone" || lock == "create" || lock == "destroyed"
}

// isUnmarkedStub reports whether the guest is an unfinished config with no marker, which is identical for every caller.
func (g *guest) isUnmarkedStub() bool {
	return g.isUnfinished() && readLabels(g.config["description"])[lease.LabelLease] == ""
}

func (g *guest) describeLock() string {
	if g.config["lock"] == "" || g.isHibernated() {
		return ""
	}
	advice := fmt.Sprintf("%s is locked (%s); if no task is running on it, run `%s unlock %d` as root on %s",
		g.guestRef, g.api.sanitizeText(g.config["lock"]), g.kind.tool, g.vmid, g.node)
	if g.isUnmarkedStub() {
		advice += fmt.Sprintf(", and then, as it has no marker, destroy it manually with `%s destroy %d`", g.kind.tool, g.vmid)
	}
	return advice
}

func isHidden(err error) bool { return errors.Is(err, errHidden) }

// classifyHiddenError classifies [errHidden] as permanent, unless a task may be moving the guest into or out of the caller's pool.
func (c *cluster) classifyHiddenError(ctx context.Context, ref guestRef, hiddenErr error) error {
	if tasks, err := c.api.listActiveTasks(ctx, ref.node, ""); err != nil || len(tasks) > 0 {
		return hiddenErr
	}
	if _, err := c.locateGuest(ctx, ref); !isHidden(err) {
		return hiddenErr // the guest's visibility has changed, so the caller observes again
	}
	return engine.MarkDenied(fmt.Errorf("VMID %d %w", ref.vmid, errHidden))
}
