package proxmox

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	maxExtraDisks = 15
	// extraSerial, with an index, is the serial number of an extra disk. Set-up uses it to identify the
	// disks that it has added, and the guest finds them under /dev/disk/by-id.
	extraSerial = "crabbox-extra-"
)

// An extraDisk is an empty disk that set-up adds to a VM.
type extraDisk struct {
	SizeGB      number        `json:"size_gb"`
	Storage     string        `json:"storage,omitempty"`
	DiskOptions deviceOptions `json:"disk_options,omitempty"`
}

func (s *vmSpec) normalizeDisks() error {
	if len(s.ExtraDisks) > maxExtraDisks {
		return lease.NewAttributeError("extra_disks", "has %d entries; the limit is %d", len(s.ExtraDisks), maxExtraDisks)
	}
	for i := range s.ExtraDisks {
		disk, attribute := &s.ExtraDisks[i], fmt.Sprintf("extra_disks[%d].", i)
		if err := cmp.Or(
			checkRange(attribute+"size_gb", &disk.SizeGB, 1, maxDiskGB),
			checkName(attribute+"storage", &disk.Storage, storageName, `a storage ID, as in "local-lvm"`),
			disk.DiskOptions.normalize(attribute+"disk_options", diskOptionFormats),
		); err != nil {
			return err
		}
	}
	return s.DiskOptions.normalize("disk_options", diskOptionFormats)
}

func (c config) isExtraDisk(option string) bool {
	return driveOption.MatchString(option) && strings.HasPrefix(c.properties(option).getValue("serial"), extraSerial)
}

// listFreeDrives lists the options that an extra disk can use, on a bus for which the guest has a driver.
// Most guests have no driver for the default SCSI controller, an LSI 53C895A.
func (c config) listFreeDrives() (freeDrives []string) {
	bus, slotCount := "sata", 6
	switch root := c.findRootDisk(); {
	case strings.HasPrefix(root, "virtio"):
		bus, slotCount = "virtio", 16
	case strings.HasPrefix(root, "scsi"), strings.HasPrefix(c["scsihw"], "virtio-scsi"):
		bus, slotCount = "scsi", 31
	}
	for slot := 1; slot < slotCount; slot++ {
		if option := bus + strconv.Itoa(slot); c[option] == "" {
			freeDrives = append(freeDrives, option)
		}
	}
	return freeDrives
}

// listMissingDisks returns the options that allocate the extra disks which the guest does not have yet.
func (s *vmSpec) listMissingDisks(current config) params {
	added := map[string]bool{}
	for option := range current {
		if current.isExtraDisk(option) {
			added[current.properties(option).getValue("serial")] = true
		}
	}
	p, freeDrives := params{}, current.listFreeDrives()
	for i, disk := range s.ExtraDisks {
		if serial := extraSerial + strconv.Itoa(i); !added[serial] && len(freeDrives) > 0 {
			drive := fmt.Sprintf("%s:%d,serial=%s", cmp.Or(disk.Storage, current.rootStorage()), disk.SizeGB, serial)
			p[freeDrives[0]] = string(disk.DiskOptions.applyTo(properties(drive)))
			freeDrives = freeDrives[1:]
		}
	}
	return p
}

func (s *vmSpec) checkExtraDisks(template config) error {
	switch freeCount := len(template.listFreeDrives()); {
	case freeCount < len(s.ExtraDisks):
		return fmt.Errorf("extra_disks has %d entries, and template %d has %d free disk slots", len(s.ExtraDisks), *s.TemplateID, freeCount)
	case len(s.listMissingDisks(template)) < len(s.ExtraDisks):
		return fmt.Errorf("template %d has a disk whose serial number starts %q, which would be treated as one of extra_disks: change it",
			*s.TemplateID, extraSerial)
	}
	return nil
}
