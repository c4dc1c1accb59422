package proxmoxsim

import (
	"cmp"
	"errors"
)

// A Step is a point in a task, named for the state that the worker has reached.
type Step string

// The steps of each task, in order.
const (
	// CloneForked: the UPID has been returned. A VM has no config yet. A container has its
	// description and lock "create", and its source has lock "disk".
	CloneForked Step = "clone forked"
	// CloneStub: a config with no name or marker, and lock "clone" occupies the VMID. VMs only.
	CloneStub Step = "clone stub"
	// DiskHalfWritten: a clone or a container create has allocated a disk, other
	// than a cloud-init drive, that is not in the config yet.
	DiskHalfWritten Step = "disk half written"
	// CloneMarked: a VM's first disk, or all of a container's, is copied. The
	// description and the lock are set.
	CloneMarked Step = "clone marked"
	// CloneUnlocked: the config is complete and unlocked, on the source's node.
	CloneUnlocked Step = "clone unlocked"
	// CloneMoved: the guest is on its target node. A VM has not joined its pool.
	CloneMoved Step = "clone moved"

	// CreateStub: a container's config contains only lock "create".
	CreateStub Step = "create stub"
	// CreateMarked: the config is complete and unlocked. The SSH keys are not installed.
	CreateMarked Step = "create marked"
	// CreateJoining: only joining the pool remains, and a failure does not delete the container.
	CreateJoining Step = "create joining"

	// DestroyForked: the UPID has been returned and the guest is unchanged.
	DestroyForked Step = "destroy forked"
	// DestroyWiped: the config contains only lock "destroyed".
	DestroyWiped Step = "destroy wiped"
	// DestroyUnlinked: the guest's ACLs and pool membership are also removed.
	DestroyUnlinked Step = "destroy unlinked"

	StartForked  Step = "start forked"
	StopForked   Step = "stop forked"
	ResizeForked Step = "resize forked"
	ConfigForked Step = "config forked"
)

// Causes for StepFault.Fail, with Proxmox's messages.
const (
	StorageLockTimeout       = "can't lock file '/var/lock/pve-manager/pve-storage-" + LocalStorage + "' - got timeout"
	SharedStorageLockTimeout = "cfs-lock 'storage-" + SharedStorage + "' error: got lock request timeout"
	StartFailed              = "start failed: QEMU exited with code 1"
)

// A StepFault affects workers at a step. Its actions apply in the order of the fields.
type StepFault struct {
	Step  Step
	VMID  int // the guest that the task acts on, or creates; default any
	Nth   int // the first match to affect; default 1
	Times int // the number of matches to affect, or Always; default 1

	Run  func(vmid int)
	Gate *Gate  // block the worker until this gate opens
	Warn string // log this warning, so that success is reported as "WARNINGS: N"
	Kill bool   // end with "unexpected status" and skip cleanup
	Fail string // fail with this cause, and clean up as Proxmox does
}

// InjectStepFault installs a step fault.
func (s *Server) InjectStepFault(f StepFault) *Injection {
	i := s.newInjection(f.Nth, f.Times)
	s.withLock(func() { s.stepFaults = append(s.stepFaults, activeFault[StepFault]{i, f}) })
	return i
}

// PauseAt blocks the next worker that reaches step, until the gate opens.
func (s *Server) PauseAt(step Step) *Gate {
	gate := s.NewGate()
	s.InjectStepFault(StepFault{Step: step, Gate: gate})
	return gate
}

func (w *worker) runStep(step Step) error {
	s := w.server
	for _, f := range selectTriggeredFaults(&s.stepFaults, func(f StepFault) bool { return f.Step == step && cmp.Or(f.VMID, w.vmid) == w.vmid }) {
		if f.Run != nil {
			s.withoutLock(func() { f.Run(w.vmid) })
		}
		if f.Gate != nil && !f.Gate.waitUntilOpen(w.aborted) {
			break
		}
		if f.Warn != "" {
			w.logWarning(f.Warn)
		}
		if f.Kill {
			return errKilled
		}
		if f.Fail != "" {
			return errors.New(f.Fail)
		}
	}
	return w.checkInterrupted()
}
