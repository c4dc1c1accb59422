package proxmox

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const (
	privCPU       = "VM.Config.CPU"
	privMemory    = "VM.Config.Memory"
	privDisk      = "VM.Config.Disk"
	privNetwork   = "VM.Config.Network"
	privCloudInit = "VM.Config.Cloudinit"
	privAudit     = "VM.Audit"
	privClone     = "VM.Clone"
	privAgent     = "VM.GuestAgent.Audit"
	privMonitor   = "VM.Monitor"
)

// basePrivileges are required to set up and release every lease.
var basePrivileges = []string{"VM.Allocate", privAudit, "VM.Config.Options", "VM.PowerMgmt"}

// A grant maps the privileges granted at a path to 1 if they propagate.
type grant map[string]number

// listUngrantedPrivileges returns the privileges that the grant lacks. Guests below a path inherit only those
// that propagate.
func (g grant) listUngrantedPrivileges(inherited bool, required []string) []string {
	return slices.DeleteFunc(slices.Clone(required), func(alternatives string) bool {
		return slices.ContainsFunc(strings.Split(alternatives, " or "), func(privilege string) bool {
			propagates, granted := g[privilege]
			return granted && (!inherited || propagates == 1)
		})
	})
}

// listMissingPrivileges returns the privileges that a new guest inherits from none of the paths.
func (c *cluster) listMissingPrivileges(ctx context.Context, required []string, paths ...string) ([]string, error) {
	for _, path := range paths {
		if len(required) == 0 {
			break
		}
		grants, err := getJSON[map[string]grant](ctx, c.api, "reading the privileges on "+path, "/access/permissions?path="+url.QueryEscape(path))
		if err != nil {
			return nil, err
		}
		required = grants[path].listUngrantedPrivileges(path == "/vms", required)
	}
	return required, nil
}

// checkPrivileges rejects a credential that could create the guest and then not set it up or delete it.
func (c *cluster) checkPrivileges(ctx context.Context, s *guestSpec, required []string) error {
	required, paths := backend.NormalizeSet(slices.Concat(basePrivileges, required)), []string{"/vms"}
	if s.Pool != "" {
		paths = append(paths, "/pool/"+s.Pool)
	}
	if s.VMID != nil {
		paths = append(paths, "/vms/"+s.VMID.String())
	}
	return c.passedChecks.Do(ctx, fmt.Sprint(required, paths), func() error {
		missing, err := c.listMissingPrivileges(ctx, required, paths...)
		if err != nil || len(missing) == 0 {
			return err
		}
		advice := "grant the missing privileges"
		if s.Pool == "" {
			advice += ", or set pool if the privileges are on a pool"
		}
		return engine.MarkDenied(fmt.Errorf("%s lacks %s on %s; %s",
			c.api.credential.name, strings.Join(missing, ", "), strings.Join(paths, " or "), advice))
	})
}

// requirePrivilege fails unless the credential has the privilege at path. purpose names the feature that needs it.
func (c *cluster) requirePrivilege(ctx context.Context, privilege, path, purpose string) error {
	missing, err := c.listMissingPrivileges(ctx, []string{privilege}, path)
	if err != nil || len(missing) == 0 {
		return err
	}
	return engine.MarkDenied(fmt.Errorf("%s lacks %s on %s, which %s needs; grant the privilege, or check the name", c.api.credential.name, privilege, path, purpose))
}
