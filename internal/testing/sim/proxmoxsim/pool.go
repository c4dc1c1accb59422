package proxmoxsim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim/schema"
)

// AddPool creates an empty pool.
func (s *Server) AddPool(id string) { s.withLock(func() { s.pools[id] = "" }) }

func (s *Server) checkPoolExists(id string) error {
	if _, found := s.pools[id]; !found {
		return newServerError("pool '%s' does not exist", id)
	}
	return nil
}

// checkPoolParam rejects an unknown pool for a new guest, which Proxmox does with a 403.
func (s *Server) checkPoolParam(c *call) error {
	if id := c.params["pool"]; id != "" {
		if err := s.checkPoolExists(id); err != nil {
			return newForbiddenError(err.Error())
		}
	}
	return nil
}

func (s *Server) listMembers(c *call, id string) []object {
	rows := []object{}
	for _, vmid := range slices.Sorted(maps.Keys(s.guests)) {
		if g := s.guests[vmid]; g.Pool == id {
			rows = append(rows, s.newResourceRow(c, g))
		}
	}
	return rows
}

func (s *Server) listPools(c *call) (any, error) {
	if id := c.params["poolid"]; id != "" {
		if err := s.requirePrivilege(c, "/pool/"+id, "Pool.Audit"); err != nil {
			return nil, err
		}
		return []object{{"poolid": id, "comment": s.pools[id], "members": s.listMembers(c, id)}}, s.checkPoolExists(id)
	}
	rows := []object{}
	for _, id := range slices.Sorted(maps.Keys(s.pools)) {
		if s.hasPrivilege(c, "/pool/"+id, "Pool.Audit") {
			rows = append(rows, object{"poolid": id, "comment": s.pools[id]})
		}
	}
	return rows, nil
}

func (s *Server) createPool(c *call) (any, error) {
	id := c.params["poolid"]
	if s.checkPoolExists(id) == nil {
		return nil, newServerError("create pool failed: pool '%s' already exists", id)
	}
	err := s.checkQuorum()
	if err == nil {
		s.pools[id] = c.params["comment"]
	}
	return nil, err
}

func (s *Server) updatePool(c *call) (any, error) {
	id := c.params["poolid"]
	if err := cmp.Or(s.checkQuorum(), s.checkPoolExists(id)); err != nil {
		return nil, err
	}
	if comment, sent := c.params["comment"]; sent {
		s.pools[id] = comment
	}
	for _, member := range schema.SplitList(c.params["vms"]) {
		vmid, err := strconv.Atoi(member)
		g := s.guests[vmid]
		if err != nil || g == nil {
			return nil, newServerError("update pools failed: no such VMID '%s'", member)
		}
		c.recordTarget(g)
		switch {
		case c.isFlagSet("delete") && g.Pool != id:
			return nil, newServerError("update pools failed: VM %d is not a pool member", vmid)
		case c.isFlagSet("delete"):
			g.Pool = ""
		case g.Pool != "" && !c.isFlagSet("allow-move"):
			return nil, newServerError("update pools failed: VM %d belongs already to pool '%s'", vmid, g.Pool)
		default:
			g.Pool = id
		}
	}
	return nil, s.checkQuorum()
}

func (s *Server) deletePool(c *call) (any, error) {
	id := c.params["poolid"]
	if len(s.listMembers(c, id)) > 0 {
		return nil, newServerError("delete pool failed: pool '%s' is not empty", id)
	}
	err := cmp.Or(s.checkQuorum(), s.checkPoolExists(id))
	if err == nil {
		delete(s.pools, id)
		delete(s.acls, "/pool/"+id)
	}
	return nil, err
}
