variable "image" {
  type    = string
  default = "nginx:1.29"
}

variable "commit" {
  type    = string
  default = "main"
}

resource "crabbox_lease" "preview" {
  name     = "acme/web/pr-42"
  ttl      = "8h"
  renew_on = var.commit # each push moves the deadline
  labels   = { commit = var.commit }

  docker = {
    image = var.image
    ports = [{ container = 80, host_ip = "127.0.0.1" }]
  }
}

output "port" {
  value = lookup(crabbox_lease.preview.ports, "80/tcp", null)
}
