package lease

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Holder identifies the one Terraform object that may release a lease.
//
// Under create_before_destroy, and when two stacks use one ID, a new object adopts the machine
// while an old one still references it. Deleting the old object must not delete the machine,
// so each adoption issues a new holder and the ledger records the superseded ones.
//
// The random part follows a timestamp, which lets a ledger order a holder that another ledger issued.
type Holder string

// A Caller is the Terraform object that an operation runs for.
type Caller struct {
	// Holder is set if the object has the lease already.
	Holder Holder
	// Token is otherwise the random part of the holder that it will be issued. With it the operation
	// detects from the ledger alone that its commit has succeeded.
	Token Nonce
}

// FindHolder returns the caller's holder in a lease, superseded or not, or "" if it has none.
func (c Caller) FindHolder(o Ownership) Holder {
	if c.Holder != "" {
		return c.Holder
	}
	for _, holder := range slices.Backward(o.listHolders()) {
		if strings.HasSuffix(string(holder), "-"+string(c.Token)) {
			return holder
		}
	}
	return ""
}

// FindPredecessor returns the holder that h superseded, or "" if there was none.
func (o Ownership) FindPredecessor(h Holder) Holder {
	if i := slices.Index(o.listHolders(), h); i > 0 {
		return o.Superseded[i-1]
	}
	return ""
}

// listHolders returns the holders, oldest first.
func (o Ownership) listHolders() []Holder { return append(slices.Clone(o.Superseded), o.Holder) }

// Supersedes reports whether the lease has passed from h to a later holder.
func (o Ownership) Supersedes(h Holder) bool { return slices.Contains(o.Superseded, h) }

// IssueHolder sets the caller as the holder. A new holder is later than the current one, even if the
// issuers' clocks disagree.
func (o *Ownership) IssueHolder(c Caller, now time.Time) {
	previous, _ := o.Holder.parseIssueTime()
	o.SetHolder(cmp.Or(c.Holder, Holder(fmt.Sprintf("%d-%s", max(now.UnixMicro(), previous+1), c.Token))))
}

// SetHolder sets h as the holder, and supersedes the current one.
func (o *Ownership) SetHolder(h Holder) {
	o.Superseded = slices.DeleteFunc(o.listHolders(), func(earlier Holder) bool { return earlier == h || earlier == "" })
	if o.Holder = h; len(o.Superseded) == 0 {
		o.Superseded = nil
	}
}

// MergeHolder adds a holder that another ledger issued, unless it is already recorded.
func (o *Ownership) MergeHolder(h Holder) {
	merged, valid := h.parseIssueTime()
	switch current, _ := o.Holder.parseIssueTime(); {
	case slices.Contains(o.listHolders(), h):
	case valid && merged < current:
		o.Superseded = append(slices.Clone(o.Superseded), h)
	default:
		o.SetHolder(h)
	}
}

func (h Holder) parseIssueTime() (unixMicros int64, ok bool) {
	prefix, _, _ := strings.Cut(string(h), "-")
	unixMicros, err := strconv.ParseInt(prefix, 10, 64)
	return unixMicros, err == nil
}

// IsAfter reports whether h was issued later than other.
func (h Holder) IsAfter(other Holder) bool {
	issued, _ := h.parseIssueTime()
	otherIssued, _ := other.parseIssueTime()
	return issued > otherIssued
}

// A Manager is the stack, and the Terraform object in it, that manages a policy or a pool.
type Manager struct {
	// Owner is zero if the ledger has never had the policy or pool.
	Owner  Owner
	Holder Holder
}

// TransferTo returns a manager with the owner and a later holder.
func (m Manager) TransferTo(owner Owner, now time.Time) Manager {
	successor := Ownership{Holder: m.Holder}
	successor.IssueHolder(Caller{Token: NewNonce()}, now)
	return Manager{Owner: owner, Holder: successor.Holder}
}
