package reconcile

import (
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// SelectManager returns the manager of a policy or pool once the caller has saved it. A caller with no
// holder creates it, and may adopt it only if the owners match. stored is zero if none exists.
func SelectManager(stored, caller lease.Manager, noun, name string, now time.Time) (lease.Manager, error) {
	switch {
	case caller.Holder == "" && !stored.Owner.IsZero() && stored.Owner != caller.Owner:
		return stored, diagnostic.NewOwnerMismatchError(noun, name, stored.Owner, caller.Owner)
	case caller.Holder == "":
		return stored.TransferTo(caller.Owner, now), nil
	case stored.Owner.IsZero(), caller.Holder.IsAfter(stored.Holder): // the ledger was lost or restored
		return caller, nil
	}
	return stored, nil
}

// CheckMayDelete returns [lease.ErrSuperseded] if a later holder manages the policy or pool.
func CheckMayDelete(stored lease.Manager, caller lease.Holder) error {
	if stored.Holder.IsAfter(caller) {
		return lease.ErrSuperseded
	}
	return nil
}
