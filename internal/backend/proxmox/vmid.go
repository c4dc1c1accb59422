package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// maxVMIDSamples is the size up to which a range is searched exhaustively.
const maxVMIDSamples = 10_000

func parseVMID(address lease.Address) (number, error) {
	vmid, err := strconv.Atoi(string(address))
	if err != nil || vmid < minVMID || vmid > maxVMID {
		return 0, fmt.Errorf("the address %.40q is not a VMID", address)
	}
	return number(vmid), nil
}

// canReuseVMID reports whether a create should reuse the VMID of a rejected create, so that the cluster allows
// only one of the two to create a guest.
func (c *cluster) canReuseVMID(ctx context.Context, id lease.ID, s *guestSpec, previous lease.Address) (bool, error) {
	vmid, err := parseVMID(previous)
	if err != nil {
		return false, err
	}
	ref := guestRef{kind: c.kind, node: s.Node, vmid: vmid}
	errorResponse, err := c.probeVMID(ctx, vmid)
	if err != nil {
		return false, err
	}
	if errorResponse == nil {
		limits, err := c.resolveVMIDRange(ctx, s)
		_, blocked := c.blockedVMIDs.Load(vmid)
		return limits.contains(vmid) && !blocked, err
	}
	if inUse, err := c.isVMIDInUse(ctx, vmid); err != nil || !inUse {
		return false, err // the next-id option rejects a delayed copy of the create too
	}
	switch existing, err := c.readVMIDUsage(ctx, engine.Target{SettledAt: time.Now().Add(maxClockSkew)}, ref); {
	case err != nil:
		return false, err
	case existing.guest == nil && !existing.hidden:
		return false, engine.NewBusyError("VMID %d has just been freed", vmid)
	case existing.guest != nil && existing.isOwnershipUnknown():
		return false, engine.NewBusyError("an earlier create of this lease used VMID %d, and %s", vmid, existing.guest.describeLock())
	case existing.isOwnershipUnknown():
		return false, engine.NewBusyError("%s", existing.duplicate.describeRunningTask(ref))
	case existing.guest != nil && existing.guest.toMachine().Labels.Marker().ID == id:
		return false, engine.NewBusyError("%s is marked with the lease ID, and is not yet listed under its name", existing.guest.guestRef)
	}
	return false, nil
}

func (r vmidRange) contains(vmid number) bool { return r.Min <= vmid && vmid <= r.Max }

// resolveVMIDRange limits the spec's VMIDs to those that the cluster allows. An enforced range replaces the default one.
func (c *cluster) resolveVMIDRange(ctx context.Context, s *guestSpec) (vmidRange, error) {
	if s.VMID != nil {
		return vmidRange{Min: *s.VMID, Max: *s.VMID}, nil
	}
	option, err := c.readNextIDOption(ctx)
	allowed, requested := option.allowedRange(), s.VMIDRange
	switch {
	case err != nil:
		return vmidRange{}, err
	case requested == nil && option.Enforce == 1:
		return allowed, nil
	case requested == nil:
		return defaultRange, nil
	case requested.Max < allowed.Min || requested.Min > allowed.Max:
		return vmidRange{}, fmt.Errorf("vmid_range %d to %d is outside %d to %d, which the datacenter option next-id enforces",
			requested.Min, requested.Max, allowed.Min, allowed.Max)
	}
	return vmidRange{Min: max(requested.Min, allowed.Min), Max: min(requested.Max, allowed.Max)}, nil
}

func (c *cluster) checkPinnedVMID(ctx context.Context, vmid number) error {
	errorResponse, err := c.probeVMID(ctx, vmid)
	if errorResponse != nil {
		return fmt.Errorf("vmid %d is not available (%s): use a different vmid, or omit it", vmid, c.api.sanitizeText(strings.TrimSpace(errorResponse.parameterErrors["vmid"])))
	}
	return err
}

// selectVMID selects at random, so that separate ledgers rarely collide, and reuses one of this ledger's VMIDs
// only when no other is available.
func (c *cluster) selectVMID(ctx context.Context, s *guestSpec, getAddressUse engine.AddressUseFunc) (lease.Address, error) {
	if s.VMID != nil {
		return s.VMID.address(), c.checkPinnedVMID(ctx, *s.VMID)
	}
	// The probe applies the next-id option, so the option is read only if the first sample is unavailable.
	firstSample := cmp.Or(s.VMIDRange, &defaultRange).sampleVMID()
	switch use, err := getAddressUse(ctx, firstSample.address()); {
	case err != nil:
		return "", err
	case !use.Used:
		if errorResponse, err := c.probeVMID(ctx, firstSample); errorResponse == nil {
			return firstSample.address(), err
		}
	}
	limits, err := c.resolveVMIDRange(ctx, s)
	if err != nil {
		return "", err
	}
	var usedInLedgerCount, usedInClusterCount int
	freed := map[number]time.Time{}
	for vmid := range limits.sampleVMIDs() {
		use, err := getAddressUse(ctx, vmid.address())
		switch {
		case err != nil:
			return "", err
		case !use.FreedAt.IsZero():
			freed[vmid] = use.FreedAt
		case use.Used:
			usedInLedgerCount++
		default:
			if errorResponse, err := c.probeVMID(ctx, vmid); errorResponse == nil {
				return vmid.address(), err
			}
			usedInClusterCount++
		}
	}
	for _, vmid := range slices.SortedFunc(maps.Keys(freed), func(a, b number) int { return freed[a].Compare(freed[b]) }) {
		if errorResponse, err := c.probeVMID(ctx, vmid); errorResponse == nil {
			return vmid.address(), err
		}
		usedInClusterCount++
	}
	return "", fmt.Errorf("vmid_range %d to %d is full: of %d VMIDs tried, leases that are open or whose clean-up was not "+
		"verified have used %d, and the cluster rejects %d; extend the range", limits.Min, limits.Max, usedInLedgerCount+usedInClusterCount, usedInLedgerCount, usedInClusterCount)
}

func (n number) address() lease.Address { return lease.Address(n.String()) }

func (r vmidRange) sampleVMID() number { return r.Min + rand.N(r.Max-r.Min+1) }

// sampleVMIDs yields up to maxVMIDSamples VMIDs in random order, none of them twice.
func (r vmidRange) sampleVMIDs() iter.Seq[number] {
	return func(yield func(number) bool) {
		size, sampled := r.Max-r.Min+1, map[number]bool{}
		for len(sampled) < int(min(size, maxVMIDSamples)) {
			if vmid := r.sampleVMID(); !sampled[vmid] {
				if sampled[vmid] = true; !yield(vmid) {
					return
				}
			}
		}
	}
}
