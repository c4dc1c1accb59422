terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

# The API key comes from DAYTONA_API_KEY.
provider "crabbox" {}

variable "run_id" {
  description = "Names this run. Each value gives one sandbox, once."
  type        = string
}

variable "snapshot" {
  description = "The snapshot to start from."
  type        = string
  default     = "daytona-small"
}

resource "crabbox_fixed_lease" "sandbox" {
  lease_id = provider::crabbox::lease_id("daytona/${var.run_id}")
  ttl      = "2h" # Daytona deletes the sandbox then, even if destroy never runs.
  labels   = { purpose = "ci" }

  daytona = {
    snapshot          = var.snapshot
    env               = { CI = "true" }
    domain_allow_list = ["github.com", "*.githubusercontent.com"]
  }
}

output "sandbox_id" {
  description = "The UUID that Daytona's CLI and SDKs take."
  value       = crabbox_fixed_lease.sandbox.native_id
}

output "ready" {
  value = crabbox_fixed_lease.sandbox.ready
}

output "expires_at" {
  value = crabbox_fixed_lease.sandbox.expires_at
}
