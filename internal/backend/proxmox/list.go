package proxmox

import (
	"context"
	"errors"
	"slices"
	"sync"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A resource is a row of the cluster's guest list. Name and Template lag behind the guest.
type resource struct {
	Type     string `json:"type"`
	Node     string `json:"node"`
	VMID     number `json:"vmid"`
	Name     string `json:"name"`
	Template number `json:"template"`
	Tags     string `json:"tags"`
	Lock     string `json:"lock"`
	Status   string `json:"status"`
	// isNodeOffline is from the row of the guest's node.
	isNodeOffline bool
}

func (r resource) address() lease.Address { return lease.Address(r.VMID.String()) }

func (r resource) guestRef() guestRef {
	return guestRef{kind: kindsByPath[r.Type], node: r.Node, vmid: r.VMID}
}

// A guestList is one response of /cluster/resources, and the cached machines of its rows.
type guestList struct {
	rows          []resource
	getSearchRows func() []searchRow
	machines      cache.Cache[number, lease.Machine]
}

func (c *cluster) listGuests(ctx context.Context, age cache.Age) (*guestList, error) {
	return c.guests.Get(ctx, struct{}{}, age, func() (*guestList, error) {
		rows, err := c.listResources(ctx)
		return &guestList{rows: rows, getSearchRows: sync.OnceValue(func() []searchRow { return newSearchRows(rows) })}, err
	})
}

// listResources lists the guests that are visible to the caller, and stores one as knownGuest.
func (c *cluster) listResources(ctx context.Context) ([]resource, error) {
	const operation = "listing the cluster's guests"
	rows, err := getJSON[[]resource](ctx, c.api, operation, "/cluster/resources")
	if err != nil {
		return nil, err
	}
	offlineNodes := map[string]bool{}
	rows = slices.DeleteFunc(rows, func(r resource) bool {
		if r.Type == "node" {
			offlineNodes[r.Node] = r.Status == statusOffline
		}
		return r.Type != "" && kindsByPath[r.Type] == nil && r.VMID == 0 // a node, storage, pool or network
	})
	for i, r := range rows {
		if kindsByPath[r.Type] == nil || !nodeName.MatchString(r.Node) || r.VMID < minVMID {
			return nil, newBadResponseError(operation)
		}
		rows[i].isNodeOffline = offlineNodes[r.Node]
	}
	if len(rows) > 0 {
		c.knownGuest.Store(new(selectControlGuest(rows)))
	} else if knownGuest := c.knownGuest.Load(); knownGuest != nil {
		if _, err := c.readGuest(ctx, *knownGuest); err == nil {
			return nil, errGuestListIncomplete
		}
	}
	return rows, nil
}

// selectControlGuest prefers a template, which is the least likely to be deleted. rows must not be empty.
func selectControlGuest(rows []resource) guestRef {
	return slices.MaxFunc(rows, func(a, b resource) int { return int(a.Template - b.Template) }).guestRef()
}

// errGuestListIncomplete indicates a node that cannot reach its cluster filesystem, and so lists no guest.
var errGuestListIncomplete = engine.MarkTransient(errors.New("the cluster's guest list lacks a guest that exists; check pve-cluster on the node behind the endpoint"))
