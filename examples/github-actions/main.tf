terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

variable "run" {
  description = "Names one attempt of one workflow run."
  type        = string
}

variable "ssh_public_key" {
  description = "The key that the job logs in with."
  type        = string
}

resource "crabbox_lease" "runner" {
  name   = "ci/${var.run}"
  ttl    = "2h"
  labels = { run = var.run }

  proxmox_vm = {
    node            = "pve1"
    template_id     = 9000 # with a cloud-init drive, qemu-guest-agent and make
    user            = "crabbox"
    ssh_public_keys = [var.ssh_public_key]
  }
}
