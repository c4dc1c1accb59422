terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

variable "run" {
  description = "Names one CI job."
  type        = string
}

resource "crabbox_lease" "job" {
  name      = "ci/${var.run}"
  ttl       = "2h"
  from_pool = "ci"
}
