terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

variable "run_id" {
  description = "Names this run. Each value gives one fleet, once."
  type        = string
}

variable "suites" {
  description = "The cores for each test suite's VM."
  type        = map(number)
  default     = { unit = 2, integration = 4, browser = 4 }
}

# With for_each, adding or dropping a suite leaves the other leases where they are.
resource "crabbox_fixed_lease" "runner" {
  for_each = var.suites

  lease_id = provider::crabbox::lease_id("fleet/${var.run_id}/${each.key}")
  slug     = each.key
  ttl      = "2h"

  proxmox_vm = { node = "pve1", template_id = 9000, cores = each.value }
}

output "ip_addresses" {
  value = { for suite, lease in crabbox_fixed_lease.runner : suite => lease.ip_address }
}
