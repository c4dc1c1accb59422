package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	maxImageURLLength = 2048
	// Defaults for a VM from an image. Current distributions do not boot on Proxmox's own default CPU.
	defaultImageMemoryMB number = 2048
	defaultImageCPUType         = "x86-64-v2-AES"

	privAccessNetwork = "Sys.AccessNetwork"
)

var (
	sha256Text       = regexp.MustCompile(`^[0-9a-f]{64}$`)
	archiveExtension = regexp.MustCompile(`^\.(xz|gz|tgz|bz2|zst|zip|tar|ova|iso|vhdx?)$`)
)

// A cloudImage is a disk image that the node downloads.
type cloudImage struct {
	URL    string `json:"url"`
	SHA256 string `json:"sha256"`
	// volumeID is set by the preflight.
	volumeID string
}

// normalize omits the URL from its errors, because it may contain a credential.
func (i *cloudImage) normalize() error {
	i.URL = strings.TrimSpace(i.URL)
	// A line of a checksum file also has the file's name.
	if fields := strings.Fields(strings.ToLower(i.SHA256)); len(fields) == 1 || len(fields) == 2 {
		i.SHA256 = strings.TrimPrefix(fields[0], "sha256:")
	}
	switch parsed, err := url.Parse(i.URL); {
	case len(i.URL) > maxImageURLLength:
		return lease.NewAttributeError("image.url", "has %d characters; the limit is %d", len(i.URL), maxImageURLLength)
	case err != nil || parsed.Host == "" || !strings.HasPrefix(i.URL, "http://") && !strings.HasPrefix(i.URL, "https://"):
		return lease.NewAttributeError("image.url", "must be an http or https URL")
	case parsed.User != nil:
		return lease.NewAttributeError("image.url", "has a user name or password, which the ledger and the node's task log would record")
	case archiveExtension.MatchString(i.extension()):
		return lease.NewAttributeError("image.url", "names a %s file: use an uncompressed qcow2, raw or vmdk image", i.extension())
	case !sha256Text.MatchString(i.SHA256):
		return lease.NewAttributeError("image.sha256", "must be 64 hexadecimal digits, as sha256sum prints them; it has %d characters", len(i.SHA256))
	}
	return nil
}

func (i *cloudImage) extension() string {
	parsed, _ := url.Parse(i.URL) // normalize has validated the URL
	return strings.ToLower(path.Ext(parsed.Path))
}

// fileName ends in the extension of the image's format. Any other extension, such as Ubuntu's .img, is treated as qcow2, which Proxmox verifies.
func (i *cloudImage) fileName() string {
	extension := i.extension()
	if extension != ".raw" && extension != ".vmdk" {
		extension = ".qcow2"
	}
	return "crabbox-" + i.SHA256 + extension
}

func (s *vmSpec) normalizeImage() error {
	switch {
	case s.Image == nil:
		return nil
	case s.isClone():
		return lease.NewAttributeError("image", "cannot be set together with template or template_id")
	case s.TargetNode != "":
		return lease.NewAttributeError("target_node", "needs template or template_id: a VM from an image is created on node")
	case s.FullClone != nil:
		return lease.NewAttributeError("full_clone", "needs template or template_id")
	}
	s.Storage, s.Bridge = omitDefaultText(s.Storage, defaultStorage), omitDefaultText(s.Bridge, defaultBridge)
	s.CPUType, s.MemoryMB = omitDefaultText(s.CPUType, defaultImageCPUType), omitDefault(s.MemoryMB, defaultImageMemoryMB)
	s.Cores, s.Sockets, s.OnBoot = omitDefault(s.Cores, 1), omitDefault(s.Sockets, 1), omitDefault(s.OnBoot, false)
	return s.Image.normalize()
}

func omitDefaultText(value, defaultValue string) string {
	if value == defaultValue {
		return ""
	}
	return value
}

// buildImageConfig returns the options that replace a template's for a VM from an image. Some images do not boot without a serial port.
func (s *vmSpec) buildImageConfig() config {
	return config{
		"scsi0":  cmp.Or(s.Storage, defaultStorage) + ":0,import-from=" + s.Image.volumeID,
		"scsihw": "virtio-scsi-single", "boot": "order=scsi0", "ostype": "l26", "serial0": "socket", "cpu": defaultImageCPUType,
		"memory": cmp.Or(formatNumber(s.MemoryMB), defaultImageMemoryMB.String()),
		"net0":   string(s.attachNIC("virtio,bridge=" + defaultBridge)),
	}
}

// newImageCreateRequest defers the tags, because a pool's privileges do not cover them at this point.
func (s *vmSpec) newImageCreateRequest(vmid number, name, description string) request {
	p := params{"vmid": vmid.String(), "name": name, "description": description}
	maps.Copy(p, s.buildImageConfig())
	p.setIfNotEmpty("pool", s.Pool)
	return request{
		operation: "creating " + guestRef{kind: qemu, node: s.Node, vmid: vmid}.String(), method: http.MethodPost, path: formatNodePath(s.Node, "/qemu"), params: p,
	}
}

// checkImage sets the image's volume. Before the download, it rejects a spec whose create would fail.
func (c *cluster) checkImage(ctx context.Context, s *vmSpec, storage storageRow) error {
	image := *s.Image
	image.volumeID = formatImportVolumeID(storage.Name, image.fileName())
	s.Image = &image
	return c.passedChecks.Do(ctx, fmt.Sprint("image ", []string{s.Node, s.Storage, s.Bridge, image.volumeID}), func() error {
		if err := c.checkDiskStorage(ctx, s.Node, cmp.Or(s.Storage, defaultStorage), "storage"); err != nil {
			return err
		}
		if err := c.checkBridge(ctx, s.Node, cmp.Or(s.Bridge, defaultBridge)); err != nil {
			return err
		}
		if _, found, err := c.api.findImportFile(ctx, s.Node, storage.Name, image.fileName()); found || err != nil {
			return err
		}
		return c.requirePrivilege(ctx, privAccessNetwork+" or Sys.Modify", "/nodes/"+s.Node, "the download of image")
	})
}

// downloadImage requests that the node download the image of a spec that has passed its preflight, unless the file is
// present or downloading. Proxmox lists it only once it is complete and its checksum matches.
func (c *cluster) downloadImage(ctx context.Context, spec kindSpec) error {
	s, ok := spec.(*vmSpec)
	if !ok || s.Image == nil {
		return nil
	}
	storage, err := c.selectImportStorage(ctx, s.Node)
	if err != nil {
		return err
	}
	name, key := s.Image.fileName(), "download "+s.Image.volumeID
	if storage.Shared != 1 {
		key += " " + s.Node
	}
	return c.passedChecks.Do(ctx, key, func() error {
		if err := c.api.waitForStorageTasks(ctx, s.Node, "download", name); err != nil {
			return err
		}
		if _, found, err := c.api.findImportFile(ctx, s.Node, storage.Name, name); found || err != nil {
			return err
		}
		err := c.api.runStorageTask(ctx, request{
			operation: fmt.Sprintf("downloading image.url to %s on %s", storage.Name, s.Node),
			method:    http.MethodPost, path: formatStoragePath(s.Node, storage.Name, "/download-url"),
			params: params{"content": importContent, "url": s.Image.URL, "filename": name, "checksum-algorithm": "sha256", "checksum": s.Image.SHA256},
		})
		if isPermanent(err) {
			return fmt.Errorf("%w; check image.url and image.sha256", err)
		}
		return err
	})
}
