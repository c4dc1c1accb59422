// Package nocloud builds the disk that cloud-init's NoCloud data source reads.
package nocloud

import (
	"encoding/json"
	"fmt"
	"strings"

	"golang.org/x/crypto/bcrypt"
)

// A Seed contains all of a guest's cloud-init data, since cloud-init reads only one seed.
type Seed struct {
	InstanceID string
	// FQDN may be a single label.
	FQDN string
	// User is empty for the image's default user.
	User          string
	Password      string
	SSHPublicKeys []string
	// UserData and NetworkConfig are written unchanged.
	UserData, NetworkConfig string
	InstallAgent            bool
}

type metaData struct {
	InstanceID string   `json:"instance-id"`
	Hostname   string   `json:"local-hostname"`
	PublicKeys []string `json:"public-keys,omitempty"`
}

type cloudConfig struct {
	Hostname       string      `json:"hostname"`
	FQDN           string      `json:"fqdn"`
	ManageEtcHosts bool        `json:"manage_etc_hosts"`
	DisableRoot    *bool       `json:"disable_root,omitempty"`
	User           defaultUser `json:"user,omitzero"`
}

// A defaultUser is created even if the user data has a list of users without "default".
type defaultUser struct {
	Name           string   `json:"name,omitempty"`
	AuthorizedKeys []string `json:"ssh_authorized_keys,omitempty"`
	HashedPassword string   `json:"hashed_passwd,omitempty"`
	LockPassword   *bool    `json:"lock_passwd,omitempty"`
}

type archivePart struct {
	Type    string `json:"type"`
	Content string `json:"content"`
}

// installAgentScript is a script because the user data's "packages" or "runcmd" would replace the provider's lists.
const installAgentScript = `#!/bin/sh
has() { command -v "$1" >/dev/null; }
install_agent() {
  if has apt-get; then apt-get -q update && DEBIAN_FRONTEND=noninteractive apt-get -qy install qemu-guest-agent
  elif has dnf; then dnf -y install qemu-guest-agent
  elif has zypper; then zypper -n install qemu-guest-agent
  elif has pacman; then pacman -Sy --noconfirm qemu-guest-agent
  else apk add qemu-guest-agent && rc-update add qemu-guest-agent
  fi
}
for attempt in 1 2 3 4 5 6; do
  has qemu-ga || install_agent && break
  sleep 10
done
if has systemctl; then systemctl --no-block start qemu-guest-agent; else rc-service qemu-guest-agent start; fi
`

// Build returns a FAT image of [ImageBytes]. The settings are written to the vendor data, which cloud-init
// applies in addition to user data of any format.
func (s Seed) Build() ([]byte, error) {
	hostname, _, _ := strings.Cut(s.FQDN, ".")
	settings := cloudConfig{Hostname: hostname, FQDN: s.FQDN, ManageEtcHosts: true, User: defaultUser{Name: s.User, AuthorizedKeys: s.SSHPublicKeys}}
	if s.User == "root" {
		settings.DisableRoot = new(false)
	}
	if s.Password != "" {
		hash, err := bcrypt.GenerateFromPassword([]byte(s.Password), bcrypt.DefaultCost)
		if err != nil {
			return nil, fmt.Errorf("hashing the password: %w", err)
		}
		settings.User.HashedPassword, settings.User.LockPassword = string(hash), new(false)
	}
	vendorData := []archivePart{{Type: "text/cloud-config", Content: "#cloud-config\n" + encodeYAML(settings)}}
	if s.InstallAgent {
		vendorData = append(vendorData, archivePart{Type: "text/x-shellscript", Content: installAgentScript})
	}
	return buildImage(map[string]string{
		"meta-data":      encodeYAML(metaData{InstanceID: s.InstanceID, Hostname: hostname, PublicKeys: s.SSHPublicKeys}),
		"vendor-data":    "#cloud-config-archive\n" + encodeYAML(vendorData),
		"user-data":      s.UserData,
		"network-config": s.NetworkConfig,
	})
}

// encodeYAML writes JSON, whose quoting prevents YAML from parsing a string as another type.
func encodeYAML[T any](value T) string {
	data, _ := json.Marshal(value) // the types contain only strings and booleans
	return string(data) + "\n"
}
