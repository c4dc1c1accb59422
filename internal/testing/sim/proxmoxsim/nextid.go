package proxmoxsim

import (
	"cmp"
	"fmt"
	"strconv"
)

// NextID is the datacenter option next-id. Enforce and Unique need [PVE93].
type NextID struct {
	Lower, Upper int // Upper is exclusive; default 100 and 1000000
	// Enforce rejects a new guest outside the range and, with Unique, at a VMID that was ever used.
	Enforce, Unique bool
}

func (n NextID) bounds() (lower, upper int) { return cmp.Or(n.Lower, 100), cmp.Or(n.Upper, 1_000_000) }

// SetNextID changes the datacenter option next-id.
func (s *Server) SetNextID(option NextID) { s.withLock(func() { s.opts.NextID = option }) }

// checkNextID validates an unused VMID against the next-id option.
func (s *Server) checkNextID(vmid int) error {
	option := s.opts.NextID
	switch lower, upper := option.bounds(); {
	case !option.Enforce:
	case vmid < lower:
		return newServerError("guest ID %d is below the lower boundary %d of the next-id range", vmid, lower)
	case vmid >= upper:
		return newServerError("guest ID %d is not below the upper boundary %d of the next-id range", vmid, upper)
	case option.Unique && s.usedVMIDs[vmid]:
		return newServerError("guest ID %d was used before", vmid)
	}
	return nil
}

// registerVMID validates vmid before a guest is created. It never rejects the VMID of a guest that exists.
func (s *Server) registerVMID(vmid int) error {
	if s.guests[vmid] != nil {
		return nil
	}
	return s.checkNextID(vmid)
}

func (s *Server) getNextID(c *call) (any, error) {
	guests := s.guestList()
	switch policyErr := s.checkNextID(c.vmid); {
	case c.vmid == 0:
	case guests[c.vmid] != nil && s.opts.Dialect == PVE93:
		return nil, newParamError("vmid", fmt.Sprintf("guest ID %d is already in use", c.vmid))
	case guests[c.vmid] != nil:
		return nil, newParamError("vmid", fmt.Sprintf("VM %d already exists", c.vmid))
	case policyErr != nil:
		return nil, newParamError("vmid", policyErr.Error()+"\n")
	default:
		return strconv.Itoa(c.vmid), nil
	}
	lower, upper := s.opts.NextID.bounds()
	for vmid := lower; vmid < upper; vmid++ {
		if guests[vmid] == nil && (!s.opts.NextID.Unique || !s.usedVMIDs[vmid]) {
			return strconv.Itoa(vmid), nil
		}
	}
	return nil, newServerError("unable to get any free VMID in range [%d, %d]", lower, upper)
}

// getClusterOptions returns next-id as an object of strings, as Proxmox's parser produces it.
func (s *Server) getClusterOptions(c *call) (any, error) {
	options, nextID, option := object{"allowed-tags": []string{}}, object{}, s.opts.NextID
	for key, value := range map[string]int{"lower": option.Lower, "upper": option.Upper, "enforce": boolToInt(option.Enforce), "unique": boolToInt(option.Unique)} {
		if value != 0 {
			nextID[key] = strconv.Itoa(value)
		}
	}
	if len(nextID) > 0 && s.hasPrivilege(c, "/", "Sys.Audit") {
		options["next-id"] = nextID
	}
	return options, nil
}
