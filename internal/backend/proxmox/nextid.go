package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
)

// nextIDOption is the datacenter option next-id.
type nextIDOption struct {
	Lower number `json:"lower"`
	// Upper is exclusive.
	Upper number `json:"upper"`
	// Enforce rejects a new guest outside the range and, with Unique, at a VMID that was ever used.
	Enforce number `json:"enforce"`
	Unique  number `json:"unique"`
}

// allowedRange is the range of VMIDs allowed for a new guest.
func (o nextIDOption) allowedRange() vmidRange {
	const defaultUpper = 1_000_000
	if o.Enforce == 0 {
		return vmidRange{Min: minVMID, Max: maxVMID}
	}
	return vmidRange{Min: cmp.Or(o.Lower, minVMID), Max: cmp.Or(o.Upper, defaultUpper) - 1}
}

func (o nextIDOption) forbidsReuse() bool { return o.Enforce == 1 && o.Unique == 1 }

// readNextIDOption returns the default if the option is unreadable, under which every rejected VMID is treated as in use.
func (c *cluster) readNextIDOption(ctx context.Context) (nextIDOption, error) {
	return c.nextID.Get(ctx, struct{}{}, cache.Cached, func() (nextIDOption, error) {
		options, err := getJSON[struct {
			NextID nextIDOption `json:"next-id"`
		}](ctx, c.api, "reading the datacenter options", "/cluster/options")
		if err != nil && !isTransient(err) {
			return nextIDOption{}, ctx.Err()
		}
		return options.NextID, err
	})
}

// probeVMID returns the cluster's error if vmid is unavailable for a new guest, or nil. It is the only request about
// a guest whose response does not depend on the caller's privileges.
func (c *cluster) probeVMID(ctx context.Context, vmid number) (errorResponse *requestError, err error) {
	operation := fmt.Sprintf("checking VMID %d", vmid)
	freeVMID, err := getJSON[number](ctx, c.api, operation, "/cluster/nextid?vmid="+vmid.String())
	if requestErr, ok := errors.AsType[*requestError](err); ok && requestErr.status == http.StatusBadRequest && requestErr.parameterErrors["vmid"] != "" {
		return requestErr, nil
	}
	if err == nil && freeVMID != vmid {
		err = newBadResponseError(operation)
	}
	return nil, err
}

// isVMIDInUse reports whether any guest has vmid, even one that the caller may not read.
func (c *cluster) isVMIDInUse(ctx context.Context, vmid number) (bool, error) {
	errorResponse, err := c.probeVMID(ctx, vmid)
	if errorResponse == nil || vmidInUse.MatchString(errorResponse.parameterErrors["vmid"]) {
		return errorResponse != nil, err
	}
	option, err := c.readNextIDOption(ctx)
	if err != nil || option.allowedRange().contains(vmid) && !option.forbidsReuse() {
		return true, err
	}

	// The option rejects this VMID even if it is free.
	rows, err := c.listResources(ctx)
	if err != nil || slices.ContainsFunc(rows, func(r resource) bool { return r.VMID == vmid }) {
		return true, err
	}
	if missing, err := c.listMissingPrivileges(ctx, []string{privAudit}, "/vms/"+vmid.String()); err != nil || len(missing) == 0 {
		return false, err // the list would have included its guest
	}
	if len(rows) > 0 {
		return c.matchesInUseError(ctx, errorResponse, vmid, selectControlGuest(rows))
	}
	if errorMatches(errorResponse, vmidNotAllowed) {
		return false, nil
	}
	return false, fmt.Errorf("%w; whether a guest has the VMID is unknown: grant %s on it, or on any other guest", errorResponse, privAudit)
}

// matchesInUseError compares the error for vmid with that for a control guest's VMID.
func (c *cluster) matchesInUseError(ctx context.Context, errorResponse *requestError, vmid number, control guestRef) (bool, error) {
	var templates []string
	for range 2 { // a message that varies between requests would differ from any other
		controlResponse, err := c.probeVMID(ctx, control.vmid)
		if controlResponse == nil {
			return false, cmp.Or(err, errGuestListIncomplete)
		}
		templates = append(templates, getMessageTemplate(controlResponse, control.vmid))
	}
	if _, err := c.readGuest(ctx, control); err != nil { // it existed throughout, so its error meant "in use"
		return false, retryIfMoved(err)
	}
	return templates[0] != templates[1] || templates[0] == getMessageTemplate(errorResponse, vmid), nil
}
