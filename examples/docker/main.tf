terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

# With no settings, the provider uses the engine that the Docker CLI would.
provider "crabbox" {}

variable "run_id" {
  description = "Names this run. Each value gets one container, once."
  type        = string
}

variable "image" {
  description = "An image that has busybox. It is pulled if the engine lacks it."
  type        = string
  default     = "busybox:1.37"
}

resource "crabbox_fixed_lease" "web" {
  lease_id = provider::crabbox::lease_id("docker/${var.run_id}")
  ttl      = "2h"
  labels   = { team = "build" }

  docker = {
    image     = var.image
    command   = ["sh", "-c", "echo \"$GREETING\" > /www/index.html && exec busybox httpd -f -p 80 -h /www"]
    env       = { GREETING = "Hello from ${var.run_id}" }
    cpus      = 0.5
    memory_mb = 64
    ports     = [{ container = 80 }]
    mounts    = [{ type = "tmpfs", target = "/www" }]
  }
}

output "container_id" {
  value = crabbox_fixed_lease.web.native_id
}

output "ip_address" {
  value = crabbox_fixed_lease.web.ip_address
}

output "url" {
  description = "On the engine's host. Null while the container is not running."
  value       = try("http://127.0.0.1:${crabbox_fixed_lease.web.ports["80/tcp"]}", null)
}
