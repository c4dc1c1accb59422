package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox/nocloud"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	// The sum of these limits and the SSH keys is below a seed's size limit.
	maxUserDataBytes    = 512 << 10
	maxNetworkDataBytes = 64 << 10

	// seedSerial is the serial number of the seed disk. awaitedSeedSerial replaces it if readiness depends
	// on cloud-init, which a refresh cannot derive from the intent.
	seedSerial        = "crabbox-seed"
	awaitedSeedSerial = seedSerial + "-wait"
	virtioSlotCount   = 16
)

func (s *vmSpec) userData() lease.Secret {
	return cmp.Or(s.UserData, lease.Secret(s.WriteOnlyUserData))
}

// needsSeed reports whether the VM uses a NoCloud seed, instead of the content of Proxmox's own drive.
func (s *vmSpec) needsSeed() bool { return s.userData() != "" || s.NetworkData != "" || s.Image != nil }

func (s *vmSpec) waitsForCloudInit() bool {
	return s.userData() != "" && !s.WaitForCloudInit.isDisabled()
}

func (s *vmSpec) normalizeSeed() error {
	if err := cmp.Or(
		s.normalizeUserData(lease.FieldUserData, &s.UserData), s.normalizeUserData("user_data_wo", (*lease.Secret)(&s.WriteOnlyUserData)), s.normalizeNetworkData(),
	); err != nil {
		return err
	}
	switch {
	case s.UserData != "" && s.WriteOnlyUserData != "":
		return lease.NewAttributeError("user_data_wo", "cannot be set together with user_data")
	case s.UserDataSnippet != "" && s.needsSeed():
		return lease.NewAttributeError("user_data_snippet", "cannot be set together with user_data, user_data_wo, network_data or image: move its content to user_data")
	}
	return nil
}

func (s *vmSpec) normalizeUserData(attribute string, value *lease.Secret) error {
	if len(*value) > maxUserDataBytes {
		return lease.NewAttributeError(attribute, "has %d bytes; the limit is %d", len(*value), maxUserDataBytes)
	}
	text := nocloud.NormalizeUserData(string(*value))
	if *value = lease.Secret(text); text == "" || s.WaitForCloudInit.isDisabled() {
		return nil
	}
	if err := nocloud.CheckUserData(text); err != nil {
		return &lease.AttributeError{Attribute: attribute, Err: err}
	}
	return nil
}

func (s *vmSpec) normalizeNetworkData() error {
	switch s.NetworkData = strings.TrimPrefix(s.NetworkData, byteOrderMark); {
	case strings.TrimSpace(s.NetworkData) == "":
		s.NetworkData = ""
		return nil
	case len(s.NetworkData) > maxNetworkDataBytes:
		return lease.NewAttributeError("network_data", "has %d bytes; the limit is %d", len(s.NetworkData), maxNetworkDataBytes)
	case s.IPAddress != "" || s.IPv6Address != "" || s.setsDNS():
		return lease.NewAttributeError("network_data", "replaces ip_address, ipv6_address, dns_servers and search_domain: omit those attributes")
	}
	if err := nocloud.CheckYAML(s.NetworkData); err != nil {
		return &lease.AttributeError{Attribute: "network_data", Err: err}
	}
	return nil
}

// checkSeed rejects a template with which cloud-init would read other settings than the lease's.
func (s *vmSpec) checkSeed(template config) error {
	if option := template.findSeedDisk(); option != "" {
		return fmt.Errorf("template %d has the seed disk of an earlier lease, which cloud-init would read: run `qm set %[1]d --delete %s`",
			*s.TemplateID, option)
	}
	configured := maps.Clone(template)
	maps.Copy(configured, s.listMissingDisks(template))
	if s.needsSeed() && configured.findSeedSlot() == "" {
		return fmt.Errorf("the seed needs a VirtIO slot, and the VM's disks occupy all %d", virtioSlotCount)
	}
	return nil
}

// listSeedWarnings reports the template's cloud-init settings that cannot be copied into a seed.
func listSeedWarnings(template config) []lease.Warning {
	ignoredOptions := slices.DeleteFunc([]string{"cicustom", "cipassword"}, func(option string) bool { return template[option] == "" })
	if len(ignoredOptions) == 0 {
		return nil
	}
	return []lease.Warning{{Code: "template_cloud_init_ignored", Message: fmt.Sprintf("With user_data or network_data, the guest does not inherit "+
		"the template's %s. Move those settings to user_data, network_data or password_wo.", strings.Join(ignoredOptions, " and "))}}
}

// findSeedDisk returns the option name of the seed disk, or "".
func (c config) findSeedDisk() string {
	for option := range c {
		if driveOption.MatchString(option) && strings.HasPrefix(c.properties(option).getValue("serial"), seedSerial) {
			return option
		}
	}
	return ""
}

// findSeedSlot returns a VirtIO slot, because cloud-init selects the last seed by device name: /dev/vda
// overrides Proxmox's /dev/sr0, and /dev/sda does not. The last slot preserves the other disks' names.
func (c config) findSeedSlot() string {
	for slot := virtioSlotCount - 1; slot >= 0; slot-- {
		if option := "virtio" + strconv.Itoa(slot); c[option] == "" {
			return option
		}
	}
	return ""
}

// installSeed runs the next of three steps: upload the seed, import it as a disk, delete the upload.
func (g *guest) installSeed(ctx context.Context, s *vmSpec) (finished bool, _ error) {
	uploads, err := g.findUploads(ctx)
	switch {
	case err != nil:
		return false, err
	case g.config.findSeedDisk() != "":
		return len(uploads) == 0, g.api.deleteUploads(ctx, uploads)
	}
	index := slices.IndexFunc(uploads, func(file storedFile) bool { return file.node == g.node && file.Size == nocloud.ImageBytes })
	if index < 0 {
		return false, g.uploadSeed(ctx, s)
	}
	serial := seedSerial
	if s.waitsForCloudInit() {
		serial = awaitedSeedSerial
	}
	err = g.writeConfig(ctx, "attaching the seed to", params{
		g.config.findSeedSlot(): fmt.Sprintf("%s:0,import-from=%s,ro=1,backup=0,serial=%s", g.config.rootStorage(), uploads[index].VolumeID, serial),
	})
	if isPermanent(err) {
		_ = g.api.deleteUploads(ctx, uploads) // the release retries the deletion
	}
	return false, err
}

func (g *guest) uploadSeed(ctx context.Context, s *vmSpec) error {
	storage, err := g.cluster.selectImportStorage(ctx, g.node)
	if err != nil {
		return err
	}
	image, err := g.buildSeed(ctx, s)
	if err != nil {
		return err
	}
	return g.api.uploadFile(ctx, g.node, storage.Name, g.uploadName(), image)
}

// buildSeed reads the configured VM, so that the seed contains the settings that the VM inherits from its template or its node.
func (g *guest) buildSeed(ctx context.Context, s *vmSpec) ([]byte, error) {
	keys, err := url.PathUnescape(g.config["sshkeys"])
	if err != nil {
		return nil, fmt.Errorf("decoding the sshkeys of %s: %w", g.guestRef, err)
	}
	seed := nocloud.Seed{
		InstanceID: string(g.marker().ID), FQDN: g.config["name"], User: g.config["ciuser"], Password: string(s.Password),
		SSHPublicKeys: strings.FieldsFunc(keys, func(r rune) bool { return r == '\n' || r == '\r' }),
		UserData:      string(s.userData()), NetworkConfig: s.NetworkData, InstallAgent: s.Image != nil,
	}
	if domains := splitList(g.config["searchdomain"]); len(domains) > 0 && !strings.Contains(seed.FQDN, ".") {
		seed.FQDN += "." + domains[0]
	}
	if seed.NetworkConfig == "" {
		seed.NetworkConfig, err = getJSON[string](ctx, g.api, "reading the network configuration of "+g.String(), g.formatPath("/cloudinit/dump?type=network"))
		if err != nil {
			return nil, retryIfMoved(err)
		}
	}
	return seed.Build()
}

// listSeedPrivileges returns the privileges on the VM that the seed and the image need.
func (s *vmSpec) listSeedPrivileges() (required []string) {
	if s.needsSeed() {
		required = append(required, privDisk, privCloudInit)
	}
	if s.Image != nil {
		required = append(required, privCPU, privMemory, privNetwork, privHardware)
	}
	if s.waitsForCloudInit() {
		required = append(required, privReadGuestFile)
	}
	return required
}

// lacksSeed reports whether set-up has not yet attached the seed.
func (g *guest) lacksSeed(spec kindSpec) bool {
	s, ok := spec.(*vmSpec)
	return ok && s.needsSeed() && !g.acquired && g.config.findSeedDisk() == ""
}
