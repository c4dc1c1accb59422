resource "crabbox_fixed_lease" "agent_sandbox" {
  lease_id      = "cbx_32f02c6437ce"
  slug          = "fixture"
  labels        = { note = "a=b\n<é>" }
  ttl           = "87600h"
  agent_sandbox = { "namespace" : "agents-1", "warm_pool" : "pool" }
}

resource "crabbox_fixed_lease" "daytona" {
  lease_id = "cbx_fb4215f40d6d"
  slug     = "fixture"
  labels   = { note = "a=b\n<é>" }
  ttl      = "87600h"
  daytona  = { "snapshot" : "daytona-small" }
}

resource "crabbox_fixed_lease" "docker" {
  lease_id = "cbx_644dc6bb29df"
  slug     = "fixture"
  labels   = { note = "a=b\n<é>" }
  ttl      = "87600h"
  docker   = { "image" : "busybox:local", "command" : ["sleep", "86400"] }
}

resource "crabbox_fixed_lease" "proxmox_lxc" {
  lease_id    = "cbx_3c11d79383ed"
  slug        = "fixture"
  labels      = { note = "a=b\n<é>" }
  ttl         = "87600h"
  proxmox_lxc = { "node" : "pve1", "os_template" : "local:vztmpl/debian-13-standard_13.6-1_amd64.tar.zst", "storage" : "local-lvm" }
}

resource "crabbox_fixed_lease" "proxmox_vm" {
  lease_id   = "cbx_1955ebcf2155"
  slug       = "fixture"
  labels     = { note = "a=b\n<é>" }
  ttl        = "87600h"
  proxmox_vm = { "disk_gb" : 16, "node" : "pve1", "template_id" : 9000 }
}
