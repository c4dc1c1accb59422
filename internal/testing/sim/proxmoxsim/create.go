package proxmoxsim

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
)

func (s *Server) checkVMIDUnused(vmid int) error {
	if g := s.guests[vmid]; g != nil {
		return newServerError("%s %d already exists on node '%s'", g.Kind.label(), vmid, g.Node)
	}
	return nil
}

var archiveName = regexp.MustCompile(`^vztmpl/[^/]+\.tar(\.(gz|xz|zst|bz2))?$`)

func checkArchiveName(name string) error {
	if !archiveName.MatchString(name) {
		return newServerError("unable to parse directory volume name '%s'", name)
	}
	return nil
}

// planCTCreate checks a container create and returns the resulting config.
func (s *Server) planCTCreate(c *call) (Config, error) {
	if c.isFlagSet("restore") || c.isFlagSet("force") {
		s.recordViolation(c, "restore and force can overwrite a container, and are not simulated")
		return nil, newNotImplementedError("restore is not simulated")
	}
	if err := cmp.Or(s.checkQuorum(), s.checkVMIDUnused(c.vmid), s.checkPoolParam(c), s.authorizeNewGuest(c, c.vmid)); err != nil {
		return nil, err
	}
	options := c.listOptions()
	unprivileged := c.getInt("unprivileged", boolToInt(s.opts.Dialect != PVE8)) == 1
	delete(options, "unprivileged")
	if !unprivileged && s.opts.Dialect != PVE8 {
		if err := s.requirePrivilege(c, "/", "Sys.Modify"); err != nil {
			return nil, err
		}
	}
	root := parseDisk("rootfs", cmp.Or(options["rootfs"], cmp.Or(c.params["storage"], "local")+":4"))
	templates, archive, _ := strings.Cut(c.params["ostemplate"], ":")
	if err := cmp.Or(
		s.authorizeOptions(c, options, unprivileged),
		s.requirePrivilege(c, "/storage/"+root.storage, "Datastore.AllocateSpace"),
		checkStorage(templates), checkArchiveName(archive),
		s.requirePrivilege(c, "/storage/"+templates, "Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit"),
		checkStorage(root.storage), s.activateStorage(root.storage),
		checkSSHKeys(c.params["ssh-public-keys"]),
	); err != nil {
		return nil, err
	}
	size, ok := parseSize(root.volume + "G")
	if !ok {
		return nil, newServerError("unable to parse volume ID '%s:%s'", root.storage, root.volume)
	}
	root.volume, root.options["size"] = formatVolumeName("vm", c.vmid, 0), formatSize(size)

	config := Config{"arch": "amd64", "ostype": "debian", "hostname": formatDefaultName(LXC, c.vmid), "memory": "512", "swap": "512"}
	maps.Copy(config, options)
	if config["rootfs"] = root.String(); unprivileged {
		config["unprivileged"] = "1"
	}
	return config, nil
}

func (s *Server) createCT(c *call) (any, error) {
	config, err := s.planCTCreate(c)
	if err == nil {
		err = s.registerVMID(c.vmid)
	}
	if err != nil {
		return nil, err
	}
	g := s.createGuest(c, c.vmid, Config{"lock": "create"})
	return s.forkTask(c, "vzcreate", func(w *worker) error {
		unlock, err := s.acquireFileLock(c, c.vmid, false, s.opts.LockTimeout)
		if err == nil {
			defer unlock()
			err = w.unpackTemplate(c, g, config)
		}
		if err != nil {
			return cleanUpOnError(err, "unable to create CT "+strconv.Itoa(c.vmid)+" - ", func() { s.removeGuest(g) })
		}
		if err := w.runStep(CreateJoining); err != nil {
			return err
		}
		if g.Pool = c.params["pool"]; c.isFlagSet("start") {
			_, err = s.startGuest(c)
			c.record.UPID = w.upid
		}
		return err
	})
}

func (w *worker) unpackTemplate(c *call, g *guest, config Config) error {
	if err := w.runStep(CreateStub); err != nil {
		return err
	}
	if err := w.server.activateStorage(templateStorage); err != nil {
		return err
	}
	if archive := c.params["ostemplate"]; archive != OSTemplate {
		return fmt.Errorf("volume '%s' does not exist", archive)
	}
	w.logf("extracting archive '%s'", OSTemplate)
	err := w.writeVolume(parseDisk("rootfs", config["rootfs"]), func() error {
		if err := w.simulateWork(w.server.opts.CloneTime); err != nil {
			return err
		}
		return w.runStep(DiskHalfWritten)
	})
	if err != nil {
		return err
	}
	delete(g.Config, "lock")
	g.setOptions(config)
	if err := w.runStep(CreateMarked); err != nil {
		return err
	}
	g.SSHKeys = c.params["ssh-public-keys"]
	return nil
}
