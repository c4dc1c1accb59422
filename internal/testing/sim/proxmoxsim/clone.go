package proxmoxsim

import (
	"cmp"
	"maps"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A clonePlan is a clone request that has passed its checks.
type clonePlan struct {
	source *guest
	newID  int
	node   string // the clone's target node
	config Config // without the disks
	disks  []disk
	full   bool
}

// planClone runs the checks that VMs and containers share. It does not reserve the VMID.
func (s *Server) planClone(c *call) (*clonePlan, error) {
	target, storage := cmp.Or(c.params["target"], c.node), c.params["storage"]
	if s.nodes[target] == nil {
		return nil, newServerError("no such cluster node '%s'", target)
	}
	if err := cmp.Or(s.checkPoolParam(c), checkStorage(storage)); err != nil {
		return nil, err
	}
	if storage == templateStorage && c.kind == QEMU {
		return nil, newParamError("storage", "storage '"+storage+"' does not support vm images")
	}
	if storage != "" && target != c.node && !storages[storage] {
		return nil, newServerError("can't clone to non-shared storage '%s'", storage)
	}
	if err := s.checkQuorum(); err != nil {
		return nil, err
	}
	source, err := s.findGuest(c)
	if err != nil {
		if c.kind == QEMU {
			err = newNoConfigFileError(c)
		}
		return nil, err
	}
	if err := cmp.Or(source.checkLock(), s.requireBridges(c, source.Config)); err != nil {
		return nil, err
	}
	if name := c.params["snapname"]; name != "" {
		return nil, newServerError("snapshot '%s' does not exist", name)
	}
	full := c.getInt("full", boolToInt(!source.isTemplate())) == 1
	for _, name := range []string{"storage", "format"} {
		if !full && c.params[name] != "" {
			return nil, newServerError("parameter '%s' not allowed for linked clones", name)
		}
	}
	if keys := source.Config.listBindMounts(); len(keys) > 0 {
		return nil, newServerError("unable to clone mountpoint '%s' (type bind)", keys[0])
	}
	for _, d := range source.Config.listDisks() {
		if err := s.requirePrivilege(c, "/storage/"+cmp.Or(storage, d.storage), "Datastore.AllocateSpace"); err != nil {
			return nil, err
		}
		if target != c.node && !storages[d.storage] {
			return nil, newServerError("can't clone %s to node '%s' (%[1]s uses local storage)", c.kind.label(), target)
		}
		if !full && !source.isTemplate() && !d.isCloudInit() {
			return nil, newServerError("Linked clone feature is not supported for '%s:%s' (%s)", d.storage, d.volume, d.key)
		}
	}
	plan := newClonePlan(source, c.record.VMID, storage, full)
	plan.node = target
	for _, key := range []string{"description", c.kind.nameKey()} {
		if value := c.params[key]; value != "" {
			plan.config[key] = value
		}
	}
	return plan, nil
}

func checkStorage(storage string) error {
	if _, found := storages[storage]; storage != "" && !found {
		return newServerError("storage '%s' does not exist", storage)
	}
	return nil
}

func newClonePlan(source *guest, newID int, storage string, full bool) *clonePlan {
	plan := &clonePlan{source: source, newID: newID, node: source.Node, config: maps.Clone(source.Config), full: full}
	maps.DeleteFunc(plan.config, func(key, _ string) bool {
		return key == "template" || key == "lock" || strings.HasPrefix(key, "unused")
	})
	plan.config.renewGeneration()
	plan.config.renewHardware(source.Kind)
	if source.Kind == QEMU {
		plan.config["name"] = "Copy-of-VM-" + cmp.Or(source.Config["name"], strconv.Itoa(source.VMID))
	}
	index := 0
	for _, d := range source.Config.listDisks() {
		delete(plan.config, d.key)
		name := formatVolumeName("vm", newID, index)
		index += boolToInt(!d.isCloudInit())
		switch {
		case d.isCloudInit():
			name = formatCloudInitName(newID)
		case !full:
			name = d.volume + "/" + name
		}
		d.storage, d.volume = cmp.Or(storage, d.storage), name
		plan.disks = append(plan.disks, d)
	}
	return plan
}

func (s *Server) planVMClone(c *call) (*clonePlan, error) {
	plan, err := s.planClone(c)
	if g := s.guests[c.record.VMID]; err == nil && g != nil && g.Node == c.node && g.Kind == QEMU {
		return nil, newServerError("unable to create VM %d: config file already exists", g.VMID)
	}
	return plan, err
}

func (s *Server) cloneVM(c *call) (any, error) {
	plan, err := s.planVMClone(c)
	if err != nil {
		return nil, err
	}
	return s.forkTask(c, "qmclone", func(w *worker) error {
		if err := w.runStep(CloneForked); err != nil {
			return err
		}
		unlockSource, err := s.acquireFileLock(c, c.vmid, !plan.source.Running, s.opts.LockTimeout/10)
		if err != nil {
			return err
		}
		defer unlockSource()
		unlockClone, err := s.acquireFileLock(c, plan.newID, false, s.opts.LockTimeout/10)
		if err != nil {
			return err
		}
		defer unlockClone()
		if plan, err = s.planVMClone(c); err != nil {
			return err
		}
		if err := s.registerVMID(plan.newID); err != nil {
			return err
		}
		if s.guests[plan.newID] != nil {
			return newServerError("close (rename) atomic file '/etc/pve/%s' failed: File exists", QEMU.configPath(c.node, plan.newID))
		}
		g := s.createGuest(c, plan.newID, Config{"lock": "clone", "description": " qmclone temporary file"})
		w.logCloneStart(plan, "VM")
		return cleanUpOnError(w.copyVM(g, plan, c.params["pool"]), "clone failed: ", func() {
			if g.Node == c.node {
				s.removeGuest(g) // After a move, the worker reads the config on the wrong node.
			}
		})
	})
}

func (w *worker) logCloneStart(plan *clonePlan, noun string) {
	if w.server.opts.Dialect != PVE8 {
		w.logf("creating a clone of %s %d with ID %d", noun, plan.source.VMID, plan.newID)
	}
}

func (w *worker) copyVM(g *guest, plan *clonePlan, pool string) error {
	if err := w.runStep(CloneStub); err != nil {
		return err
	}
	if w.server.opts.Dialect == PVE93 {
		delete(plan.config, "meta") // the stub config already has a meta option
	}
	writeMarker := sync.OnceFunc(func() {
		delete(g.Config, "description")
		g.setOptions(plan.config)
	})
	for i, d := range plan.disks {
		if err := w.copyDisk(g, d, plan); err != nil {
			return err
		}
		if writeMarker(); i == 0 {
			if err := w.runStep(CloneMarked); err != nil {
				return err
			}
		}
	}
	writeMarker()
	if err := w.unlockAndMove(g, plan); err != nil {
		return err
	}
	g.Pool = pool
	return nil
}

func (w *worker) copyDisk(g *guest, d disk, plan *clonePlan) error {
	mode, source := "linked", parseDisk(d.key, plan.source.Config[d.key])
	if plan.full {
		mode = "full"
	}
	w.logf("create %s clone of %s %s (%s)", mode, g.Kind.selectValue("drive", "mountpoint"), d.key, source.volumeID())
	err := w.writeVolume(d, func() error {
		if err := w.simulateWork(w.server.opts.CloneTime / time.Duration(len(plan.disks))); err != nil || d.isCloudInit() {
			return err
		}
		return w.runStep(DiskHalfWritten)
	})
	if err == nil {
		g.setOption(d.key, d.String())
	}
	return err
}

// unlockAndMove unlocks a finished clone and moves it to its node.
func (w *worker) unlockAndMove(g *guest, plan *clonePlan) error {
	delete(g.Config, "lock")
	if err := w.runStep(CloneUnlocked); err != nil {
		return err
	}
	if plan.node != w.node {
		g.Node = plan.node
	}
	return w.runStep(CloneMoved)
}

func (s *Server) cloneCT(c *call) (any, error) {
	plan, err := s.planClone(c)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(s.checkVMIDUnused(plan.newID), s.registerVMID(plan.newID)); err != nil {
		return nil, err
	}
	plan.source.setOption("lock", "disk")
	unlockSource := sync.OnceFunc(func() { plan.source.setOption("lock", "") })
	g := s.createGuest(c, plan.newID, plan.config)
	g.setOption("lock", "create")
	return s.forkTask(c, "vzclone", func(w *worker) error {
		w.logCloneStart(plan, "container")
		err := w.copyCT(g, plan)
		if err == nil {
			g.Pool = c.params["pool"]
			unlockSource()
			err = w.unlockAndMove(g, plan)
		}
		return cleanUpOnError(err, "clone failed: ", func() {
			unlockSource()
			s.removeGuest(g)
		})
	})
}

func (w *worker) copyCT(g *guest, plan *clonePlan) error {
	if err := w.runStep(CloneForked); err != nil {
		return err
	}
	for _, d := range plan.disks {
		if err := w.copyDisk(g, d, plan); err != nil {
			return err
		}
	}
	return w.runStep(CloneMarked)
}
