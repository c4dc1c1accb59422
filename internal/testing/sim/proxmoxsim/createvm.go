package proxmoxsim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

func (s *Server) checkCreateVM(c *call) error {
	if err := cmp.Or(s.checkQuorum(), s.checkPoolParam(c), s.authorizeNewGuest(c, c.vmid), s.authorizeOptions(c, c.listOptions(), true)); err != nil {
		return err
	}
	for _, d := range c.listOptions().listDisks() {
		err := cmp.Or(s.requirePrivilege(c, "/storage/"+d.storage, "Datastore.AllocateSpace"), checkStorage(d.storage), s.authorizeImport(c, d.options["import-from"]))
		if err != nil {
			return err
		}
	}
	return s.checkVMIDUnused(c.vmid)
}

// createVM reserves the VMID before it responds, with a config that has no description until the disks are imported.
func (s *Server) createVM(c *call) (any, error) {
	if err := s.checkCreateVM(c); err != nil {
		return nil, err
	}
	g := s.createGuest(c, c.vmid, Config{"lock": "create"})
	return s.forkTask(c, "qmcreate", func(w *worker) error {
		config, err := w.allocateDisks(c)
		if err != nil {
			return cleanUpOnError(err, fmt.Sprintf("unable to create VM %d - ", c.vmid), func() { s.removeGuest(g) })
		}
		delete(g.Config, "lock")
		g.setOptions(config)
		if err := w.runStep(CreateJoining); err != nil {
			return err
		}
		g.Pool = c.params["pool"]
		return nil
	})
}

// allocateDisks returns the complete config of a new VM.
func (w *worker) allocateDisks(c *call) (Config, error) {
	if err := cmp.Or(w.runStep(CreateStub), w.simulateWork(w.server.opts.CloneTime)); err != nil {
		return nil, err
	}
	planned := &guest{Guest: Guest{VMID: c.vmid, Kind: QEMU, Config: Config{"vmgenid": newUUID(), "smbios1": "uuid=" + newUUID()}}}
	options := c.listOptions()
	for _, key := range slices.Sorted(maps.Keys(options)) {
		value, err := w.server.allocateVolume(c, planned, key, options[key])
		if err != nil {
			return nil, err
		}
		planned.Config[key] = value
	}
	return planned.Config, nil
}
