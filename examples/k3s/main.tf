terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

variable "cloud_image" {
  type = object({ url = string, sha256 = string })
}

variable "k3s_token" {
  description = "The cluster's shared secret, as from `openssl rand -hex 24`."
  type        = string
  sensitive   = true
}

variable "ssh_public_keys" {
  type    = set(string)
  default = []
}

locals {
  vm = {
    node            = "pve1"
    image           = var.cloud_image
    cores           = 2
    memory_mb       = 4096
    disk_gb         = 20
    user            = "crabbox"
    ssh_public_keys = var.ssh_public_keys
  }

  install_k3s = <<-EOT
    #!/bin/bash
    set -euo pipefail
    export K3S_TOKEN="$(echo ${base64encode(var.k3s_token)} | base64 -d)"
    curl -sSfL https://get.k3s.io | sh -s -
  EOT
}

# The server is ready once its script has finished, so the agents find it running.
resource "crabbox_lease" "server" {
  name       = "k3s-server"
  proxmox_vm = merge(local.vm, { hostname = "k3s-server", user_data = "${chomp(local.install_k3s)} server" })
}

resource "crabbox_lease" "agent" {
  count = 2

  name = "k3s-agent-${count.index}"
  proxmox_vm = merge(local.vm, {
    hostname  = "k3s-agent-${count.index}"
    user_data = "${chomp(local.install_k3s)} agent --server https://${crabbox_lease.server.ip_address}:6443"
  })

  # A plan that starts a stopped server has an unknown DHCP address, which would replace every agent.
  lifecycle {
    ignore_changes       = [proxmox_vm.user_data]
    replace_triggered_by = [crabbox_lease.server.lease_id]
  }
}
