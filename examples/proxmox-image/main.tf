terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

variable "cloud_image" {
  description = "A dated release of a cloud image, and its line in the publisher's SHA256SUMS."
  type        = object({ url = string, sha256 = string })
}

variable "ssh_public_keys" {
  description = "Keys for the user dev. An element may be a whole .pub file."
  type        = set(string)
  default     = []
}

resource "crabbox_lease" "dev" {
  name = "dev-box"

  proxmox_vm = {
    node            = "pve1"
    image           = var.cloud_image
    cores           = 2
    disk_gb         = 32
    user            = "dev"
    ssh_public_keys = var.ssh_public_keys

    user_data = <<-EOT
      #cloud-config
      packages: [git, make]
    EOT
  }
}

output "ip_address" {
  value = crabbox_lease.dev.ip_address
}
