terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

variable "image" {
  description = "The image that jobs run in."
  type        = string
  default     = "busybox:1.37"
}

resource "crabbox_pool" "ci" {
  name = "ci"
  size = 2

  docker = {
    image   = var.image
    init    = true
    command = ["sh", "-c", "sleep 1 && touch /tmp/ready && exec sleep 2147483647"] # the slow set-up
  }

  wait_for = { command = ["test", "-e", "/tmp/ready"] }
}
