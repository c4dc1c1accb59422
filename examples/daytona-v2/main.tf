terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

resource "crabbox_lease" "sandbox" {
  name = "daytona-example"
  ttl  = "2h" # Daytona deletes the sandbox then, even if destroy never runs.

  daytona_v2 = {
    memory_mib        = 2048
    env               = { CI = "true" }
    domain_allow_list = ["github.com", "*.githubusercontent.com"]
  }
}

output "sandbox_id" {
  value = crabbox_lease.sandbox.native_id
}
