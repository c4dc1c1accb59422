package proxmox

import (
	"encoding/json"
	"net/netip"
	"slices"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// minPrefixLength is the minimum prefix length that Proxmox accepts.
const minPrefixLength = 8

// checkCreate rejects a spec that would fail only after the guest is created. Existing leases may have
// these specs, so parsing them must still succeed.
func (k *kind) checkCreate(intent lease.Intent) error {
	spec, err := asKindSpec(k, intent.Spec)
	if err != nil {
		return err
	}
	s, prefix := spec.commonSpec(), string(k.lease)+"."
	if address, err := netip.ParsePrefix(s.IPAddress); err == nil && address.Bits() < minPrefixLength {
		return lease.NewAttributeError(prefix+"ip_address", "has the prefix length %d, and Proxmox needs at least %d", address.Bits(), minPrefixLength)
	}
	if slices.ContainsFunc(s.SSHPublicKeys, isWeakKey) {
		return lease.NewAttributeError(prefix+"ssh_public_keys",
			"has an RSA key of under %d bits, which Proxmox rejects: generate another with `ssh-keygen -t ed25519`", minRSABits)
	}
	if i := slices.IndexFunc(s.Tags, isGuestName); i >= 0 && s.Hostname != "" {
		return lease.NewAttributeError(prefix+"tags",
			"has %q, so a guest with a hostname would be treated as that lease's guest: use another tag", s.Tags[i])
	}
	if vm, ok := spec.(*vmSpec); ok && vm.UserDataSnippet != "" && vm.setsLogin() {
		return lease.NewAttributeError(prefix+"user_data_snippet",
			"cannot be set together with user or ssh_public_keys, which Proxmox then ignores: configure the login in the snippet")
	}
	return checkDescription(intent, s.Description)
}

// listSpecWarnings reads the spec as it was written, since parsing drops an element that has no key.
func listSpecWarnings(object json.RawMessage) []lease.Warning {
	var s guestSpec
	_ = json.Unmarshal(object, &s) // ParseSpec reports an invalid object
	for _, file := range s.SSHPublicKeys {
		if keys, err := parseKeys([]string{file}); err == nil && len(keys) == 0 {
			return []lease.Warning{{Code: "ssh_key_missing", Message: "An element of ssh_public_keys contains no key, so nothing is installed for it. Check that its file is not empty."}}
		}
	}
	return nil
}
