package proxmox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// formatUploadName derives the name from the attempt, so the upload is recorded before it is sent.
func formatUploadName(id lease.ID, nonce lease.Nonce) string {
	digest := sha256.Sum256([]byte(nonce))
	return fmt.Sprintf("%s-seed-%x.raw", id.MachineName(), digest[:8])
}

func (g *guest) marker() lease.Marker { return readLabels(g.config["description"]).Marker() }
func (g *guest) uploadName() string   { return formatUploadName(g.marker().ID, g.marker().Nonce) }

// uploadFile may be repeated, since Proxmox overwrites a file of that name.
func (a *api) uploadFile(ctx context.Context, node, storage, name string, data []byte) error {
	checksum := sha256.Sum256(data)
	return a.runStorageTask(ctx, request{
		operation: fmt.Sprintf("uploading the seed to %s on %s", storage, node), method: http.MethodPost, path: formatStoragePath(node, storage, "/upload"),
		params: params{"content": importContent, "checksum-algorithm": "sha256", "checksum": hex.EncodeToString(checksum[:])},
		file:   &formFile{name: name, data: data},
	})
}

func (a *api) deleteUploads(ctx context.Context, uploads []storedFile) error {
	for _, file := range uploads {
		if err := a.runStorageTask(ctx, request{
			operation: "deleting the upload " + file.String(), method: http.MethodDelete,
			path: formatStoragePath(file.node, file.storage, "/content/"+url.PathEscape(file.VolumeID)),
		}); err != nil {
			return err
		}
	}
	return nil
}

// An uploadSearch is the result of a search for one attempt's upload.
type uploadSearch struct {
	uploads []storedFile
	// unsearched lists the locations at which the upload may remain undetected.
	unsearched []string
}

// searchUploads reads every storage for imports, because import_storage may have changed since the upload.
// Only the first node has to respond: the other nodes are relevant only after a migration during set-up.
func (c *cluster) searchUploads(ctx context.Context, name string, nodes ...string) (search uploadSearch, _ error) {
	for index, node := range nodes {
		if slices.Index(nodes, node) < index || node == "" {
			continue
		}
		storages, err := c.listImportStorages(ctx, node)
		if err == nil && len(storages) > 0 {
			err = c.api.waitForStorageTasks(ctx, node, "imgcopy", "") // an upload's task has no ID
		}
		if err != nil && (index == 0 || !isNodeUnreachable(err)) {
			return search, err
		}
		for _, storage := range storages {
			if storage.Active != 1 {
				search.unsearched = append(search.unsearched, fmt.Sprintf("%s:import/%s on %s, if it exists (the storage is offline)", storage.Name, name, node))
				continue
			}
			file, found, err := c.api.findImportFile(ctx, node, storage.Name, name)
			if err != nil {
				return search, err
			}
			isDuplicate := storage.Shared == 1 && slices.ContainsFunc(search.uploads, func(other storedFile) bool { return other.storage == storage.Name })
			if found && !isDuplicate {
				search.uploads = append(search.uploads, file)
			}
		}
	}
	return search, nil
}

func (g *guest) findUploads(ctx context.Context) ([]storedFile, error) {
	search, err := g.cluster.searchUploads(ctx, g.uploadName(), g.node, g.recordedNode)
	return search.uploads, err
}

// hasPendingUpload detects a VM that an operator started between the import of its seed and the deletion of the upload.
func (g *guest) hasPendingUpload(ctx context.Context) (pending bool, _ error) {
	if g.spec == nil || g.acquired || g.config.findSeedDisk() == "" {
		return false, nil
	}
	if _, checked := g.cluster.deletedUploads.Load(g.uploadName()); checked {
		return false, nil
	}
	uploads, err := g.findUploads(ctx)
	if err == nil && len(uploads) == 0 {
		g.cluster.deletedUploads.Store(g.uploadName(), true)
	}
	return len(uploads) > 0, err
}

// searchTargetUploads searches for the upload of a lease whose VM is deleted. The intent does not include
// write-only user data, so every VM that never finished set-up may have one.
func (c *cluster) searchTargetUploads(ctx context.Context, t engine.Target) (uploadSearch, error) {
	hasSeed := t.RequestedSpec[lease.FieldUserData] != nil || t.RequestedSpec["network_data"] != nil || t.RequestedSpec["image"] != nil
	if c.kind != qemu || len(t.Identity) == 0 || t.WasAcquired && !hasSeed {
		return uploadSearch{}, nil
	}
	name, nodes := formatUploadName(t.ID, t.Nonce), []string{string(t.Location)}
	if t.WasAcquired { // only a request that was delayed past set-up can have created an upload
		search, err := c.searchUploads(ctx, name, nodes...)
		return uploadSearch{uploads: search.uploads}, err
	}
	rows, err := c.listNodes(ctx)
	if err != nil {
		return uploadSearch{}, err
	}
	for _, row := range rows {
		if !row.isOffline() {
			nodes = append(nodes, row.Name)
		}
	}
	return c.searchUploads(ctx, name, nodes...)
}

func (c *cluster) addUploadsToProof(ctx context.Context, t engine.Target, proof lease.Proof) (lease.Proof, error) {
	search, err := c.searchTargetUploads(ctx, t)
	for _, file := range search.uploads {
		proof.Uploads = append(proof.Uploads, file.String())
	}
	proof.Leftovers = append(proof.Leftovers, search.unsearched...)
	return proof, err
}

// DeleteUploads implements [engine.UploadDeleter].
func (c *cluster) DeleteUploads(ctx context.Context, t engine.Target) error {
	search, err := c.searchTargetUploads(ctx, t)
	if err != nil {
		return err
	}
	return c.api.deleteUploads(ctx, search.uploads)
}
