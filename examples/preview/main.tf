terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

variable "preview" {
  description = "Names the pull request, such as acme/web/pr-42."
  type        = string
}

variable "commit" {
  type = string
}

variable "image" {
  description = "The image to preview. This example runs busybox's web server from it."
  type        = string
  default     = "busybox:1.37"
}

resource "crabbox_lease" "preview" {
  name      = var.preview
  if_exists = "replace" # with no state, this is what lets a push change the image
  ttl       = "72h"
  renew_on  = var.commit
  labels    = { commit = var.commit }

  docker = {
    image   = var.image
    command = ["sh", "-c", "echo Preview >/tmp/index.html && exec busybox httpd -f -p 80 -h /tmp"]
    ports   = [{ container = 80, host_ip = "127.0.0.1" }]
  }
}

output "url" {
  description = "On the engine's host."
  value       = try("http://127.0.0.1:${crabbox_lease.preview.ports["80/tcp"]}", null)
}
