package proxmoxsim

import (
	"cmp"
	"strconv"
	"time"
)

func (s *Server) getCurrentStatus(c *call) (any, error) {
	g, err := s.findGuest(c)
	if err != nil {
		return nil, err
	}
	row := g.toLiveRow()
	if row["ha"] = (object{"managed": boolToInt(g.HA)}); g.Kind == QEMU {
		row["qmpstatus"] = cmp.Or(g.QMPStatus, g.collectStats().status)
	}
	if row["uptime"] = 0; g.Running {
		row["uptime"] = int(time.Since(g.booted).Seconds())
	}
	if g.hasAgent() {
		row["agent"] = 1
	}
	return row, nil
}

func (s *Server) startGuest(c *call) (any, error) {
	if err := cmp.Or(checkSkipLock(c), s.checkQuorum()); err != nil {
		return nil, err
	}
	alreadyRunningErr := newServerError("%s %d already running", c.kind.label(), c.vmid)
	switch g, err := s.findGuest(c); {
	case err == nil && g.Running && c.kind == LXC:
		return nil, alreadyRunningErr
	case err == nil && g.HA:
		return s.queueHARequest(c, g, "hastart", StartForked)
	}
	return s.forkEditTask(c, c.kind.selectValue("qmstart", "vzstart"), StartForked, func(_ *worker, g *guest) error {
		if g.isTemplate() {
			return newServerError("you can't start a %s if it's a template", c.kind.selectValue("vm", "CT"))
		}
		if err := g.checkLockUnlessSkipped(c); err != nil && !g.isHibernated() {
			return err
		}
		if g.Running {
			return alreadyRunningErr
		}
		if err := cmp.Or(g.Config.checkBridges(), g.checkCPUCount()); err != nil {
			return err
		}
		g.setOptions(Config{"lock": "", "vmstate": ""})
		g.setRunning(true)
		return nil
	})
}

func (g *guest) isHibernated() bool { return g.Config["lock"] == "suspended" }

func (g *guest) checkCPUCount() error {
	cores, _ := strconv.Atoi(cmp.Or(g.Config["cores"], "1"))
	sockets, _ := strconv.Atoi(cmp.Or(g.Config["sockets"], "1"))
	if g.Kind == QEMU && cores*sockets > NodeCPUs {
		return newServerError("MAX %d vcpus allowed per VM on this node", NodeCPUs)
	}
	return nil
}

// resumeVM continues a paused VM. Unlike Proxmox, it does not resume a hibernated VM, which requires a start request.
func (s *Server) resumeVM(c *call) (any, error) {
	if g, err := s.findGuest(c); err != nil || !g.Running {
		return nil, newServerError("VM %d not running", c.vmid)
	}
	return s.forkEditTask(c, "qmresume", StartForked, func(_ *worker, g *guest) error {
		if err := g.checkLock(); err != nil {
			return err
		}
		g.QMPStatus = ""
		return nil
	})
}

// newStopHandler handles stop and shutdown. A guest that is paused or ignores a shutdown needs forceStop.
func newStopHandler(verb string) handler {
	return func(s *Server, c *call) (any, error) {
		if err := checkSkipLock(c); err != nil {
			return nil, err
		}
		switch g, err := s.findGuest(c); {
		case c.kind == LXC && (err != nil || !g.Running):
			return nil, newServerError("CT %d not running", c.vmid)
		case err == nil && g.HA:
			return s.queueHARequest(c, g, "hastop", StopForked)
		}
		return s.forkTask(c, c.kind.selectValue("qm", "vz")+verb, func(w *worker) error {
			if err := w.runStep(StopForked); err != nil {
				return err
			}
			if _, err := s.findGuest(c); err != nil {
				return newNoConfigFileError(c)
			}
			return s.editGuest(c, func(g *guest) error {
				if err := g.checkLockUnlessSkipped(c); err != nil && g.Running {
					return err
				}
				if verb == "shutdown" && !c.isFlagSet("forceStop") && (g.ignoresShutdown || g.QMPStatus != "") {
					return newServerError("%s", c.kind.selectValue("VM quit/powerdown failed - got timeout", "container did not stop"))
				}
				g.setRunning(false)
				return nil
			})
		})
	}
}

// queueHARequest queues a request for the HA stack, which acts after the task has ended.
func (s *Server) queueHARequest(c *call, g *guest, taskType string, step Step) (any, error) {
	return s.forkTask(c, taskType, func(w *worker) error {
		err := w.runStep(step)
		if err == nil {
			s.spawnGoroutine(func() {
				s.sleep(20*s.opts.TaskTime, nil)
				g.setRunning(step == StartForked)
			})
		}
		return err
	})
}
