package proxmoxsim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// SetStorageOnline sets a storage offline or online on every node. A container create
// on it is rejected immediately, a clone to it fails in its task, and a destroy orphans its disks.
func (s *Server) SetStorageOnline(storage string, online bool) {
	s.withLock(func() { s.offlineStorages[storage] = !online })
}

// ListOrphanedVolumes lists the volumes that exist and that no config refers to.
func (s *Server) ListOrphanedVolumes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.orphans))
}

func (d disk) volumeID() string { return d.storage + ":" + d.volume }

func (s *Server) activateStorage(storage string) error {
	switch {
	case !s.offlineStorages[storage]:
		return nil
	case storages[storage]:
		return fmt.Errorf("storage '%s' is not online", storage)
	}
	return fmt.Errorf("unable to activate storage '%s' - directory '/mnt/%[1]s' does not exist or is unreachable", storage)
}

func (s *Server) listStorages(c *call) (any, error) {
	rows := []object{}
	for _, storage := range slices.Sorted(maps.Keys(storages)) {
		content := "images,rootdir"
		if storage == templateStorage {
			content = "backup,iso,snippets,vztmpl"
		}
		if storage == ImportStorage {
			content = "import"
		} else if s.importStorages[storage] {
			content += ",import"
		}
		matches := strings.Contains(content, c.params["content"]) && cmp.Or(c.params["storage"], storage) == storage
		if matches && s.hasPrivilege(c, "/storage/"+storage, "Datastore.Audit", "Datastore.AllocateSpace") {
			rows = append(rows, object{
				"storage": storage, "type": "dir", "content": content, "shared": boolToInt(storages[storage]),
				"enabled": 1, "active": boolToInt(!s.offlineStorages[storage]),
			})
		}
	}
	return rows, nil
}

// listContent lists only OS templates and files to import.
func (s *Server) listContent(c *call) (any, error) {
	storage, rows := c.params["storage"], []object{}
	if err := cmp.Or(checkStorage(storage), s.activateStorage(storage)); err != nil {
		return nil, err
	}
	if storage == templateStorage && cmp.Or(c.params["content"], "vztmpl") == "vztmpl" {
		rows = append(rows, object{"volid": OSTemplate, "content": "vztmpl", "format": "tzst"})
	}
	if cmp.Or(c.params["content"], "import") == "import" {
		rows = append(rows, s.listImportFiles(c.node, storage)...)
	}
	return rows, nil
}

func authorizeContentList(s *Server, c *call) error {
	return s.requirePrivilege(c, "/storage/"+c.params["storage"], "Datastore.Audit", "Datastore.AllocateSpace")
}

// allocateVolume converts an option of the form STORAGE:GiB to a new volume, and retains the disk that it
// replaces as unused. Any other option is returned unchanged.
func (s *Server) allocateVolume(c *call, g *guest, key, value string) (string, error) {
	d := parseDisk(key, value)
	size, isSize := parseSize(d.volume + "G")
	if !diskKey.MatchString(key) || !isSize {
		return value, nil
	}
	if err := cmp.Or(s.requirePrivilege(c, "/storage/"+d.storage, "Datastore.AllocateSpace"), checkStorage(d.storage)); err != nil {
		return "", err
	}
	if d.storage == templateStorage || d.storage == ImportStorage {
		return "", newParamError("storage", "storage '"+d.storage+"' does not support vm images")
	}
	if err := s.activateStorage(d.storage); err != nil {
		return "", newServerError("%v", err)
	}
	if source := d.options["import-from"]; source != "" {
		var err error
		if size, err = s.importDisk(c, g, source); err != nil {
			return "", err
		}
		delete(d.options, "import-from")
	}
	index := 0
	for strings.Contains(fmt.Sprint(g.Config), d.storage+":"+formatVolumeName("vm", g.VMID, index)) {
		index++
	}
	for slot := 0; g.Config[key] != ""; slot++ {
		if unused := fmt.Sprint("unused", slot); g.Config[unused] == "" {
			g.Config[unused] = parseDisk(key, g.Config[key]).volumeID()
			delete(g.Config, key)
		}
	}
	d.volume, d.options["size"] = formatVolumeName("vm", g.VMID, index), formatSize(size)
	return d.String(), nil
}

// writeVolume allocates a volume and calls write. No config references the volume yet, so a killed worker orphans it.
func (w *worker) writeVolume(d disk, write func() error) error {
	if err := w.server.activateStorage(d.storage); err != nil {
		return err
	}
	w.server.orphans[d.volumeID()] = w.vmid
	err := write()
	if !errors.Is(err, errKilled) {
		delete(w.server.orphans, d.volumeID())
	}
	return err
}

// freeDisks removes the volumes in a guest's config. Only for a container on PVE 8 does a failure
// stop the destroy.
func (w *worker) freeDisks(g *guest) error {
	isPVE8 := w.server.opts.Dialect == PVE8
	for _, d := range g.Config.listDisks() {
		err := w.server.activateStorage(d.storage)
		switch {
		case err == nil:
			continue
		case g.Kind == LXC && isPVE8:
			return err
		case g.Kind == LXC:
			w.logWarning(fmt.Sprintf("failed to delete mountpoint volume %s: %v", d.volumeID(), err))
		case isPVE8:
			w.logf("%s", w.server.rewordText(fmt.Sprintf("Could not remove disk '%s', check manually: %v", d.volumeID(), err)))
		default:
			w.logWarning(fmt.Sprintf("Could not remove disk '%s', check manually: %v", d.volumeID(), err))
		}
		w.server.orphans[d.volumeID()] = g.VMID
	}
	return nil
}

// freeUnreferencedVolumes removes every volume with the VMID in its name. It fails if any storage is offline.
func (s *Server) freeUnreferencedVolumes(vmid int) error {
	for _, storage := range slices.Sorted(maps.Keys(storages)) {
		if err := s.activateStorage(storage); err != nil {
			return err
		}
	}
	maps.DeleteFunc(s.orphans, func(_ string, owner int) bool { return owner == vmid })
	return nil
}
