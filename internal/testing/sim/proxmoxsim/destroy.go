package proxmoxsim

import "cmp"

// checkDestroy runs the checks of the request, which the worker repeats.
func checkDestroy(c *call, g *guest) error {
	switch label := g.Kind.label(); {
	case g.Config["protection"] == "1":
		return newServerError("can't remove %s %d - protection mode enabled", label, g.VMID)
	case g.Kind == LXC && g.checkLock() != nil:
		return g.checkLock()
	case g.HA && !c.isFlagSet("purge"):
		return newServerError("unable to remove %s %d - used in HA resources and purge parameter not set.", label, g.VMID)
	case g.Running && g.Kind == QEMU:
		return newServerError("VM %d is running - destroy failed", g.VMID)
	case g.Running && !c.isFlagSet("force"):
		return newServerError("unable to destroy CT %d - container is running", g.VMID)
	}
	return nil
}

func (s *Server) destroyGuest(c *call) (any, error) {
	if err := checkSkipLock(c); err != nil {
		return nil, err
	}
	g, err := s.findGuest(c)
	if err != nil {
		return nil, err
	}
	if err := checkDestroy(c, g); err != nil {
		return nil, err
	}
	return s.forkEditTask(c, c.kind.selectValue("qmdestroy", "vzdestroy"), DestroyForked, func(w *worker, g *guest) error {
		if g.isHibernated() {
			g.setOption("lock", "")
		}
		if err := cmp.Or(checkDestroy(c, g), g.checkLockUnlessSkipped(c)); err != nil {
			return err
		}
		g.setRunning(false)
		if err := w.freeDisks(g); err != nil {
			return err
		}
		if c.isFlagSet("destroy-unreferenced-disks") {
			if err := s.freeUnreferencedVolumes(g.VMID); err != nil {
				return err
			}
		}
		g.Config = Config{"lock": "destroyed"}
		if err := w.runStep(DestroyWiped); err != nil {
			return err
		}
		g.Pool = ""
		delete(s.acls, formatVMPath(g.VMID))
		if err := w.runStep(DestroyUnlinked); err != nil {
			return err
		}
		s.removeGuest(g)
		return nil
	})
}
