variable "run_id" {
  type = string
}

resource "crabbox_fixed_lease" "runner" {
  lease_id = provider::crabbox::lease_id("ci/${var.run_id}")
  ttl      = "2h"
  labels   = { team = "build" }

  proxmox_vm = { node = "pve1", template_id = 9000 }
}

output "ip_address" {
  value = crabbox_fixed_lease.runner.ip_address
}
