package proxmoxsim

import (
	"fmt"
	"sync"
	"time"
)

const exclusiveLock = -1

// HoldFileLock acquires the lock file of a guest, as a long-running command does.
// It is separate from the lock in the guest's config.
func (s *Server) HoldFileLock(vmid int) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.mustFindGuest(vmid)
	unlock, err := s.acquireFileLock(&call{kind: g.Kind, node: g.Node}, vmid, false, time.Minute)
	if err != nil {
		panic(err)
	}
	return sync.OnceFunc(func() { s.withLock(unlock) })
}

// acquireFileLock acquires a guest's lock file on the request's node. It may release the server's lock while it waits.
func (s *Server) acquireFileLock(c *call, vmid int, shared bool, timeout time.Duration) (unlock func(), err error) {
	file := fmt.Sprintf(c.kind.selectValue("/var/lock/qemu-server/lock-%d.conf", "/run/lock/lxc/pve-config-%d.lock"), vmid)
	key, expired := c.node+file, false
	timer := time.AfterFunc(timeout, func() {
		s.withLock(func() {
			expired = true
			s.changed.Broadcast()
		})
	})
	defer timer.Stop()
	for s.fileLocks[key] == exclusiveLock || s.fileLocks[key] > 0 && !shared {
		if expired || isClosed(s.closed) {
			return nil, newServerError("can't lock file '%s' - got timeout", file)
		}
		s.changed.Wait()
	}
	delta := exclusiveLock
	if shared {
		delta = 1
	}
	s.fileLocks[key] += delta
	return func() {
		if s.fileLocks[key] -= delta; s.fileLocks[key] == 0 {
			delete(s.fileLocks, key)
		}
		s.changed.Broadcast()
	}, nil
}

// editGuest runs change on the guest that occupies the request's VMID once its lock file is free.
func (s *Server) editGuest(c *call, change func(*guest) error) error {
	unlock, err := s.acquireFileLock(c, c.vmid, false, s.opts.LockTimeout)
	if err != nil {
		return err
	}
	defer unlock()
	g, err := s.findGuestForWrite(c)
	if err != nil {
		return err
	}
	return change(g)
}

// forkEditTask starts a task that runs firstStep and then edits the guest.
func (s *Server) forkEditTask(c *call, taskType string, firstStep Step, change func(*worker, *guest) error) (any, error) {
	return s.forkTask(c, taskType, func(w *worker) error {
		if err := w.runStep(firstStep); err != nil {
			return err
		}
		return s.editGuest(c, func(g *guest) error { return change(w, g) })
	})
}
