package proxmoxsim

import (
	"cmp"
	"fmt"
	"maps"
)

func (s *Server) mustFindGuest(vmid int) *guest {
	g := s.guests[vmid]
	if g == nil {
		panic(fmt.Sprintf("pve: no guest has VMID %d", vmid))
	}
	return g
}

func (s *Server) modifyGuest(vmid int, action func(*guest)) {
	s.withLock(func() { action(s.mustFindGuest(vmid)) })
}

func (s *Server) addForeignGuest(g Guest) Guest {
	if err := s.checkVMIDUnused(g.VMID); err != nil {
		panic("pve: " + err.Error())
	}
	g.Foreign = true
	added := s.addGuest(g)
	s.stats[g.VMID] = added.collectStats()
	return added.copy()
}

// AddGuest creates a foreign guest at a free VMID: by default a stopped VM on Node1.
// Its Config overrides the default config, and an empty value removes an option.
// TokenID may clone it if "template" is "1". See also HideGuest.
func (s *Server) AddGuest(g Guest) Guest {
	g.Kind, g.Node = cmp.Or(g.Kind, QEMU), cmp.Or(g.Node, Node1)
	template := g.Config["template"] == "1"
	config := s.newDefaultConfig(g.Kind, g.VMID, template)
	maps.Copy(config, g.Config)
	g.Config = config
	if template {
		s.GrantPrivileges(TokenID, formatVMPath(g.VMID), "VM.Clone", "VM.Audit")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addForeignGuest(g)
}

// AddUnrelatedGuests creates count stopped VMs on Node1 from firstVMID up, each named "unrelated-VMID".
// They are foreign, and their names are in /cluster/resources immediately.
func (s *Server) AddUnrelatedGuests(firstVMID, count int) {
	for vmid := firstVMID; vmid < firstVMID+count; vmid++ {
		s.AddGuest(Guest{VMID: vmid, Config: Config{"name": fmt.Sprintf("unrelated-%d", vmid)}})
	}
}

// RemoveGuest deletes a guest, regardless of its state.
func (s *Server) RemoveGuest(vmid int) { s.modifyGuest(vmid, s.removeGuest) }

// EditConfig sets options as root would, ignoring locks. An empty value removes an option.
func (s *Server) EditConfig(vmid int, changes Config) {
	s.modifyGuest(vmid, func(g *guest) { g.setOptions(changes) })
}

// Lock sets a lock such as "backup" or "migrate" in a guest's config.
func (s *Server) Lock(vmid int, lock string) { s.EditConfig(vmid, Config{"lock": lock}) }

// Unlock simulates qm unlock, or pct unlock.
func (s *Server) Unlock(vmid int) { s.Lock(vmid, "") }

// SetRunning starts or stops a guest.
func (s *Server) SetRunning(vmid int, running bool) {
	s.modifyGuest(vmid, func(g *guest) { g.setRunning(running) })
}

// SetQMPStatus sets the state of a running VM. qm suspend results in "paused".
func (s *Server) SetQMPStatus(vmid int, status string) {
	s.modifyGuest(vmid, func(g *guest) { g.QMPStatus = status })
}

// HibernateGuest simulates qm suspend --todisk.
func (s *Server) HibernateGuest(vmid int) {
	s.modifyGuest(vmid, func(g *guest) {
		g.setRunning(false)
		g.setOptions(Config{"lock": "suspended", "vmstate": fmt.Sprintf("%s:vm-%d-state-suspend", LocalStorage, vmid)})
	})
}

// IgnoreShutdown causes a guest to ignore graceful shutdown requests.
func (s *Server) IgnoreShutdown(vmid int) {
	s.modifyGuest(vmid, func(g *guest) { g.ignoresShutdown = true })
}

// SetHA adds a guest to the HA stack, or removes it.
func (s *Server) SetHA(vmid int, managed bool) {
	s.modifyGuest(vmid, func(g *guest) { g.HA = managed })
}

// SetPool moves a guest to a pool, or removes it from its pool if pool is empty.
func (s *Server) SetPool(vmid int, pool string) {
	s.modifyGuest(vmid, func(g *guest) { g.Pool = pool })
}

// MigrateGuest moves a guest to another node.
func (s *Server) MigrateGuest(vmid int, node string) {
	s.modifyGuest(vmid, func(g *guest) { g.Node = node })
}

// Snapshot saves a guest's config for Rollback.
func (s *Server) Snapshot(vmid int) {
	s.modifyGuest(vmid, func(g *guest) { g.snapshot = maps.Clone(g.Config) })
}

// Rollback stops a guest and reverts it to its Snapshot, or retains its config if
// it has none. It retains its description and is assigned a new vmgenid.
func (s *Server) Rollback(vmid int) {
	s.modifyGuest(vmid, func(g *guest) {
		if description := g.Config["description"]; g.snapshot != nil {
			g.Config = maps.Clone(g.snapshot)
			g.setOption("description", description)
		}
		g.Config.renewGeneration()
		g.setRunning(false)
	})
}

// Restore creates a stopped foreign guest from a copy of a guest, replacing any guest
// at vmid. It has a new vmgenid, and with unique a new SMBIOS UUID and new MACs.
func (s *Server) Restore(backup Guest, vmid int, unique bool) Guest {
	config := maps.Clone(backup.Config)
	delete(config, "lock")
	if config.renewGeneration(); unique {
		config.renewHardware(backup.Kind)
	}
	restored := Guest{VMID: vmid, Kind: backup.Kind, Node: backup.Node, Config: config}
	s.mu.Lock()
	defer s.mu.Unlock()
	if previous := s.guests[vmid]; previous != nil {
		restored.Pool = previous.Pool
		delete(s.guests, vmid)
	}
	return s.addForeignGuest(restored)
}

// CloneGuest creates a full clone as an operator would, so the description is copied.
func (s *Server) CloneGuest(vmid, newID int) Guest {
	s.mu.Lock()
	defer s.mu.Unlock()
	plan := newClonePlan(s.mustFindGuest(vmid), newID, "", true)
	for _, d := range plan.disks {
		plan.config[d.key] = d.String()
	}
	return s.addForeignGuest(Guest{VMID: newID, Kind: plan.source.Kind, Node: plan.node, Config: plan.config})
}
