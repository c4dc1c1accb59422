package proxmox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

// Diagnose implements [backend.Connection].
func (c *cluster) Diagnose(ctx context.Context) []backend.Check {
	version, err := c.readVersion(ctx)
	checks := []backend.Check{backend.NewCheck("reach", fmt.Sprintf("Proxmox VE %s, as %s", c.api.sanitizeText(version), c.api.credential.name), err)}
	if err != nil {
		return checks
	}
	installation, err := c.Scope(ctx, "")
	checks = append(checks, backend.NewCheck("scope", string(installation.Scope), err))
	members, err := c.listMembersWithQuorum(ctx)
	checks = append(checks, backend.NewCheck("quorum", "nodes: "+c.api.sanitizeText(strings.Join(slices.Sorted(maps.Keys(members)), ", ")), err))
	checks = append(checks, c.diagnosePrivileges(ctx))
	node := c.scopeNode.Load()
	if node == nil {
		return checks
	}
	evidence, err := c.checkProofOfAbsence(ctx, *node)
	checks = append(checks, backend.NewCheck("absence", evidence, err))
	if c.kind == lxc {
		return append(checks, c.diagnoseOSTemplates(ctx, *node))
	}
	return append(checks, c.diagnoseImportStorage(ctx, *node), c.diagnoseSnippets(ctx, *node), c.diagnoseCPUCount(ctx))
}

func (c *cluster) readVersion(ctx context.Context) (string, error) {
	const operation = "reading the version"
	release, err := getJSON[struct {
		Version string `json:"version"`
	}](ctx, c.api, operation, "/version")
	if err == nil && release.Version == "" {
		err = newBadResponseError(operation)
	}
	return release.Version, err
}

// checkProofOfAbsence runs the proof that ends a release, for a VMID that no guest should have.
func (c *cluster) checkProofOfAbsence(ctx context.Context, node string) (evidence string, err error) {
	unused := guestRef{kind: c.kind, node: node, vmid: maxVMID - 1}
	if err := c.checkQuorum(ctx); err != nil {
		return "", err
	}
	if evidence, err = c.proveVMIDFree(ctx, unused); err == nil {
		_, err = c.findDestroyTasks(ctx, engine.Target{SubmittedAt: time.Now()}, unused)
	}
	return evidence, err
}

// diagnoseImportStorage only warns, because a clone without a seed requires no import storage.
func (c *cluster) diagnoseImportStorage(ctx context.Context, node string) backend.Check {
	const name = "imports"
	storage, err := c.selectImportStorage(ctx, node)
	if isPermanent(err) {
		return backend.Check{Name: name, Result: backend.Warn, Detail: err.Error()}
	}
	return backend.NewCheck(name, "user data and images are stored in "+c.api.sanitizeText(storage.Name)+" on "+node, err)
}

// diagnoseSnippets only warns, because most leases use no snippet.
func (c *cluster) diagnoseSnippets(ctx context.Context, node string) backend.Check {
	const name = "snippets"
	storages, err := c.listStorages(ctx, node, "snippets")
	if err != nil {
		return backend.NewCheck(name, "", err)
	}
	usable := slices.DeleteFunc(storages, func(storage string) bool { return c.checkStoragePrivilege(ctx, storage, privUseSnippet, name) != nil })
	if len(usable) == 0 {
		return backend.Check{Name: name, Result: backend.Warn, Detail: fmt.Sprintf(
			"user_data_snippet will be rejected: it needs %s on a storage of snippets on %s, as in /storage/local", privAllocateSpace, node)}
	}
	return backend.NewCheck(name, "can be used from "+c.api.sanitizeText(strings.Join(usable, ", "))+" on "+node, nil)
}

func (c *cluster) diagnoseCPUCount(ctx context.Context) backend.Check {
	const name = "vcpus"
	nodes, err := c.listNodes(ctx)
	var limits []string
	for _, node := range nodes {
		if node.CPUCount > 0 {
			limits = append(limits, fmt.Sprintf("%d on %s", node.CPUCount, node.Name))
		}
	}
	if err == nil && len(limits) == 0 {
		return backend.Check{Name: name, Result: backend.Warn, Detail: "without Sys.Audit on /nodes, a VM with more vCPUs than its node fails only after the clone"}
	}
	return backend.NewCheck(name, "a VM can have at most "+c.api.sanitizeText(strings.Join(limits, ", ")), err)
}

// canCloneVM reports whether some VM template is visible, and the credential has VM.Clone on it.
func (c *cluster) canCloneVM(ctx context.Context) bool {
	rows, _ := c.listResources(ctx) // the absence check reports an error
	return slices.ContainsFunc(c.filterTemplates(rows, ""), func(template resource) bool {
		return c.requirePrivilege(ctx, privClone, "/vms/"+template.VMID.String(), "a clone") == nil
	})
}

// diagnoseOSTemplates only warns, because a clone requires no OS template.
func (c *cluster) diagnoseOSTemplates(ctx context.Context, node string) backend.Check {
	storages, err := c.listStorages(ctx, node, "vztmpl")
	check := backend.NewCheck("os_template", "can be read from "+c.api.sanitizeText(strings.Join(storages, ", "))+" on "+node, err)
	if err == nil && len(storages) == 0 {
		check.Detail = fmt.Sprintf("no storage of OS templates on %s can be read; os_template needs %s on its storage, as in /storage/local",
			node, privReadStorage)
	}
	if len(storages) == 0 {
		check.Result = backend.Warn
	}
	return check
}

// diagnosePrivileges passes if /vms, or some pool, has every privilege that a lease can need.
func (c *cluster) diagnosePrivileges(ctx context.Context) backend.Check {
	const name = "rights"
	grants, err := getJSON[map[string]grant](ctx, c.api, "reading the credential's privileges", "/access/permissions")
	if err != nil {
		return backend.NewCheck(name, "", err)
	}
	required := append([]string{privCPU, privMemory, privDisk, privNetwork}, basePrivileges...)
	if c.kind == qemu {
		required = append(required, privCloudInit, privAgent+" or "+privMonitor)
	}
	bestPath, missing := "", required
	for _, path := range append([]string{"/vms"}, slices.Sorted(maps.Keys(grants))...) {
		if path != "/vms" && !strings.HasPrefix(path, "/pool/") {
			continue
		}
		if missingAtPath := grants["/vms"].listUngrantedPrivileges(true, grants[path].listUngrantedPrivileges(path == "/vms", required)); bestPath == "" || len(missingAtPath) < len(missing) {
			bestPath, missing = path, missingAtPath
		}
	}
	if len(missing) == 0 {
		return backend.NewCheck(name, "guests can be set up and destroyed through "+c.api.sanitizeText(bestPath), nil)
	}
	check := backend.Check{Name: name, Result: backend.Warn, Detail: c.api.sanitizeText(bestPath) + " lacks " + strings.Join(missing, ", ")}
	if slices.ContainsFunc(missing, func(privilege string) bool { return slices.Contains(basePrivileges, privilege) }) ||
		slices.Contains(missing, privCloudInit) && c.canCloneVM(ctx) {
		check.Result = backend.Fail
	}
	return check
}
