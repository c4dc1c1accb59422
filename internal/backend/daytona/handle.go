package daytona

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

type handle struct {
	engine.NoStop
	conn     *connection
	observed sandbox
}

// Verify implements [engine.Handle]. A server ignores the fields that it does not support, so a
// network limit is verified only once it is read back.
func (h handle) Verify(requested lease.Spec) error {
	spec, err := convertSpec(requested)
	switch s := h.observed; {
	case err != nil:
		return err
	case spec.hasOtherSnapshot(s):
		return fmt.Errorf("its snapshot is %.80q, not %q", s.Snapshot, spec.Snapshot)
	case spec.User != "" && s.User != spec.User:
		return fmt.Errorf("its user is %.80q, not %q", s.User, spec.User)
	case spec.NetworkBlockAll && !s.NetworkBlockAll:
		return errors.New("its network is not blocked, although network_block_all is set")
	case !isAllowListApplied(spec.NetworkAllowList, s.NetworkAllowList):
		return fmt.Errorf("its network_allow_list is %.200q", s.NetworkAllowList)
	case !isAllowListApplied(spec.DomainAllowList, s.DomainAllowList):
		return fmt.Errorf("its domain_allow_list is %.200q", s.DomainAllowList)
	}
	return nil
}

// hasOtherSnapshot is conclusive only if the spec has a snapshot name, since Daytona reports no snapshot ID.
func (s Spec) hasOtherSnapshot(created sandbox) bool {
	return s.Snapshot != "" && !isUUID(s.Snapshot) && created.Snapshot != s.Snapshot
}

func isAllowListApplied(requested []string, reported string) bool {
	return len(requested) == 0 || slices.Equal(requested, backend.NormalizeSet(strings.Split(strings.ToLower(reported), ",")))
}

// Configure implements [engine.Handle]. The create completes a sandbox's set-up.
func (handle) Configure(context.Context, lease.Intent) error {
	return errors.New("a Daytona sandbox has no set-up step")
}

// Delete implements [engine.Handle]. It deletes by UUID, which no other sandbox can reuse.
func (h handle) Delete(ctx context.Context) (finished bool, err error) {
	id := h.observed.ID
	if h.observed.isDeleting() {
		h.conn.deleted.Store(id, true)
		return false, engine.NewBusyError("Daytona is still deleting the sandbox %s", id)
	}
	err = h.conn.do(ctx, common.Request{Method: http.MethodDelete, Path: buildSandboxPath(id), Secrets: h.observed.secrets}, new(sandbox))
	_, changing := getErrorMessage(err, http.StatusConflict)
	switch {
	case changing:
		return false, engine.NewBusyError("Daytona will not delete the sandbox %s while it is changing; it is %s", id, h.conn.describeState(h.observed))
	case isNotFound(err):
		return false, engine.NewBusyError("Daytona returns the sandbox %s, but responds 404 to its deletion", id)
	case err != nil:
		return false, fmt.Errorf("deleting the sandbox %s: %w", id, err)
	}
	h.conn.deleted.Store(id, true)
	return false, nil
}
