// Package registry lists the backends that are compiled into this build.
package registry

import (
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/agentsandbox"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytonav2"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/docker"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/proxmox"
)

// Drivers returns a driver for each backend.
func Drivers() []backend.Driver {
	return []backend.Driver{proxmox.VMDriver, proxmox.LXCDriver, agentsandbox.Driver, daytona.Driver, daytonav2.Driver, docker.Driver}
}
