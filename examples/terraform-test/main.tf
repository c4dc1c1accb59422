terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

variable "environment" {
  type = string
}

variable "owner" {
  description = "A person or a CI job. Each has a machine of its own."
  type        = string
}

variable "image" {
  type    = string
  default = "busybox:1.37"
}

variable "memory_mb" {
  type    = number
  default = 64
}

variable "ttl" {
  type    = string
  default = "8h"
}

variable "if_exists" {
  type    = string
  default = "fail"
}

resource "crabbox_lease" "box" {
  name      = "box/${var.environment}/${var.owner}"
  ttl       = var.ttl
  if_exists = var.if_exists

  docker = {
    image     = var.image
    command   = ["sleep", "86400"]
    memory_mb = var.memory_mb
  }
}
