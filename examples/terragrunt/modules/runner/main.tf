terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

variable "name" {
  description = "Unique to the run and the unit."
  type        = string
}

resource "crabbox_fixed_lease" "runner" {
  lease_id   = provider::crabbox::lease_id(var.name)
  ttl        = "2h"
  proxmox_vm = { node = "pve1", template_id = 9000 }
}

output "ip_address" {
  value = crabbox_fixed_lease.runner.ip_address
}
