variable "run_id" {
  type = string
}

data "crabbox_fixed_lease" "runner" {
  lease_id = provider::crabbox::lease_id("ci/${var.run_id}")
}

output "ip_address" {
  value = data.crabbox_fixed_lease.runner.ready ? data.crabbox_fixed_lease.runner.ip_address : null
}
