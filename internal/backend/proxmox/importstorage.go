package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/cache"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
)

const (
	importContent         = "import"
	importStorageVariable = "CRABBOX_PROXMOX_IMPORT_STORAGE"
)

// importPrivileges allow adding a file, importing it and deleting it.
var importPrivileges = []string{"Datastore.AllocateTemplate", privReadStorage + " or " + privAllocateSpace, "Datastore.Allocate"}

// A storedFile is a file on an import storage.
type storedFile struct {
	node, storage string
	VolumeID      string `json:"volid"`
	Size          number `json:"size"`
}

func (f storedFile) String() string { return f.VolumeID + " on " + f.node }

func formatStoragePath(node, storage, suffix string) string {
	return formatNodePath(node, "/storage/"+url.PathEscape(storage)+suffix)
}

func formatImportVolumeID(storage, name string) string { return storage + ":import/" + name }

// listImportStorages filters the list itself, because a server that predates import content rejects that filter.
func (c *cluster) listImportStorages(ctx context.Context, node string) (storages []storageRow, _ error) {
	rows, err := getJSON[[]struct {
		storageRow
		Content string `json:"content"`
	}](ctx, c.api, "listing the storages of "+node, formatNodePath(node, "/storage?enabled=1"))
	for _, row := range rows {
		if slices.Contains(splitList(row.Content), importContent) {
			storages = append(storages, row.storageRow)
		}
	}
	return storages, err
}

// selectImportStorage returns the configured storage, or else the node's only import storage that the credential can write to.
func (c *cluster) selectImportStorage(ctx context.Context, node string) (storageRow, error) {
	return c.importStorages.Get(ctx, node, cache.Cached, func() (storageRow, error) {
		storages, err := c.listImportStorages(ctx, node)
		if err != nil {
			return storageRow{}, err
		}
		var usable []storageRow
		var names, denials []string
		for _, storage := range storages {
			if storage.Active != 1 || c.api.importStorage != "" && storage.Name != c.api.importStorage {
				continue
			}
			switch missing, err := c.listMissingPrivileges(ctx, importPrivileges, "/storage/"+storage.Name); {
			case err != nil:
				return storageRow{}, err
			case len(missing) > 0:
				denials = append(denials, fmt.Sprintf("%s on /storage/%s", strings.Join(missing, ", "), storage.Name))
			default:
				usable, names = append(usable, storage), append(names, storage.Name)
			}
		}
		switch {
		case len(usable) == 1:
			return usable[0], nil
		case len(usable) > 1:
			return storageRow{}, fmt.Errorf("%s has several storages for import content (%s): select one in proxmox.import_storage or %s",
				node, c.api.sanitizeText(strings.Join(names, ", ")), importStorageVariable)
		case len(denials) > 0:
			return storageRow{}, engine.MarkDenied(fmt.Errorf("%s lacks %s, which user_data, network_data and image need",
				c.api.credential.name, c.api.sanitizeText(strings.Join(denials, "; "))))
		case c.api.importStorage != "":
			return storageRow{}, fmt.Errorf("import_storage is %q, and %s has no active storage of that name for import content on which %s has %s",
				c.api.importStorage, node, c.api.credential.name, privReadStorage)
		}
		return storageRow{}, fmt.Errorf("user_data, network_data and image need a storage for import content, and %s has no active one on which %s has %s: "+
			"add one with `pvesm add dir crabbox --path /var/lib/crabbox --content import`", node, c.api.credential.name, privReadStorage)
	})
}

// checkImportStorage runs the preflight checks of a seed and an image.
func (c *cluster) checkImportStorage(ctx context.Context, node string, s *vmSpec) error {
	if !s.needsSeed() {
		return nil
	}
	storage, err := c.selectImportStorage(ctx, node)
	if err != nil || s.Image == nil {
		return err
	}
	return c.checkImage(ctx, s, storage)
}

func (a *api) findImportFile(ctx context.Context, node, storage, name string) (_ storedFile, found bool, _ error) {
	files, err := getJSON[[]storedFile](ctx, a, fmt.Sprintf("listing the files of %s on %s", storage, node), formatStoragePath(node, storage, "/content?content="+importContent))
	for _, file := range files {
		if file.VolumeID == formatImportVolumeID(storage, name) {
			file.node, file.storage = node, storage
			return file, true, nil
		}
	}
	return storedFile{}, false, err
}

// runStorageTask sends a request that is safe to repeat, and waits for its task.
func (a *api) runStorageTask(ctx context.Context, r request) error {
	data, err := a.sendAuthenticatedRequest(ctx, r)
	if err != nil {
		return err
	}
	task, err := parseUPID(r.operation, data)
	if err != nil {
		return engine.MarkTransient(err)
	}
	if err = a.waitForTask(ctx, r.operation, task); errorMatches(err, retryableText) {
		return engine.MarkTransient(err)
	}
	return err
}

// waitForStorageTasks waits for the running tasks of one type and ID, regardless of their outcome.
func (a *api) waitForStorageTasks(ctx context.Context, node, taskType, id string) error {
	tasks, err := a.listActiveTasks(ctx, node, "&typefilter="+taskType)
	for _, running := range tasks {
		if id != "" && running.ID != id {
			continue
		}
		if err := a.waitForTask(ctx, "waiting for a file on "+node, running.UPID); err != nil && !isPermanent(err) {
			return err
		}
	}
	return err
}

// isPermanent reports whether the engine stops retrying after err.
func isPermanent(err error) bool {
	_, busy := errors.AsType[*engine.BusyError](err)
	return err != nil && !busy && !isTransient(err)
}
