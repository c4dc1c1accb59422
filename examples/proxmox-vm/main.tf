terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

# The endpoint and the token come from CRABBOX_PROXMOX_API_URL, CRABBOX_PROXMOX_TOKEN_ID
# and CRABBOX_PROXMOX_TOKEN_SECRET.
provider "crabbox" {}

variable "run_id" {
  description = "Names this run. Each value gives one VM, once."
  type        = string
}

variable "node" {
  description = "The node that holds the template."
  type        = string
  default     = "pve1"
}

variable "template_id" {
  description = "A template with a cloud-init drive and qemu-guest-agent."
  type        = number
  default     = 9000
}

variable "storage" {
  description = "The storage for the VM's disks."
  type        = string
  default     = "local-lvm"
}

variable "ssh_public_keys" {
  description = "Keys for the user crabbox. An element may be a whole .pub file."
  type        = set(string)
  default     = []
}

resource "crabbox_fixed_lease" "runner" {
  lease_id = provider::crabbox::lease_id("proxmox-vm/${var.run_id}")
  ttl      = "2h" # After this, the VM is deleted.
  labels   = { purpose = "ci" }

  proxmox_vm = {
    node            = var.node
    template_id     = var.template_id
    storage         = var.storage
    cores           = 2
    memory_mb       = 4096
    disk_gb         = 32
    user            = "crabbox"
    ssh_public_keys = var.ssh_public_keys
  }
}

output "vmid" {
  value = crabbox_fixed_lease.runner.vmid
}

output "node" {
  value = crabbox_fixed_lease.runner.node
}

output "ip_address" {
  value = crabbox_fixed_lease.runner.ip_address
}
