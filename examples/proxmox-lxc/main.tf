terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

# Proxmox lets only root@pam turn on keyctl, and never through a token. Set CRABBOX_PROXMOX_API_URL,
# CRABBOX_PROXMOX_USERNAME=root@pam and CRABBOX_PROXMOX_PASSWORD, or use a token with -var keyctl=false.
provider "crabbox" {}

variable "run_id" {
  description = "Names this run. Each value gives one container, once."
  type        = string
}

variable "node" {
  description = "The node to make the container on."
  type        = string
  default     = "pve1"
}

variable "os_template" {
  description = "An archive that `pveam download` has put on the node."
  type        = string
  default     = "local:vztmpl/debian-13-standard_13.6-1_amd64.tar.zst"
}

variable "storage" {
  description = "The storage for the root disk."
  type        = string
  default     = "local-lvm"
}

variable "keyctl" {
  description = "Docker inside an unprivileged container needs this."
  type        = bool
  default     = true
}

variable "ssh_public_keys" {
  description = "Keys for root. An element may be a whole .pub file."
  type        = set(string)
  default     = []
}

# With no ttl, the container stays after a failed test run, until `destroy`.
resource "crabbox_fixed_lease" "tests" {
  lease_id = provider::crabbox::lease_id("proxmox-lxc/${var.run_id}")
  labels   = { purpose = "tests" }

  proxmox_lxc = {
    node            = var.node
    os_template     = var.os_template
    storage         = var.storage
    unprivileged    = true
    nesting         = true
    keyctl          = var.keyctl
    cores           = 2
    memory_mb       = 8192
    disk_gb         = 40
    ssh_public_keys = var.ssh_public_keys
  }
}

output "vmid" {
  value = crabbox_fixed_lease.tests.vmid
}

output "node" {
  value = crabbox_fixed_lease.tests.node
}

output "ip_address" {
  value = crabbox_fixed_lease.tests.ip_address
}
