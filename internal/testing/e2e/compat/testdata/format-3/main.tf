resource "crabbox_fixed_lease" "agent_sandbox" {
  lease_id      = "cbx_c36138ad9c5d"
  slug          = "fixture"
  labels        = { note = "a=b\n<é>" }
  ttl           = "87600h"
  agent_sandbox = { "namespace" : "agents-1", "warm_pool" : "pool" }
}

resource "crabbox_lease" "agent_sandbox_named" {
  name          = "Acme/web app/a=b;<é>/a-name-that-is-too-long-for-one-label/agent_sandbox"
  labels        = { note = "renewed" }
  ttl           = "87000h"
  renew_on      = "second"
  agent_sandbox = { "namespace" : "agents-1", "warm_pool" : "pool" }
}

resource "crabbox_fixed_lease" "daytona" {
  lease_id = "cbx_cab4a835df58"
  slug     = "fixture"
  labels   = { note = "a=b\n<é>" }
  ttl      = "87600h"
  daytona  = { "snapshot" : "daytona-small" }
}

resource "crabbox_lease" "daytona_named" {
  name     = "Acme/web app/a=b;<é>/a-name-that-is-too-long-for-one-label/daytona"
  labels   = { note = "renewed" }
  ttl      = "87000h"
  renew_on = "second"
  daytona  = { "snapshot" : "daytona-small" }
}

resource "crabbox_fixed_lease" "docker" {
  lease_id = "cbx_ee32a4c30489"
  slug     = "fixture"
  labels   = { note = "a=b\n<é>" }
  ttl      = "87600h"
  docker   = { "image" : "busybox:local", "command" : ["sleep", "86400"] }
}

resource "crabbox_lease" "docker_named" {
  name     = "Acme/web app/a=b;<é>/a-name-that-is-too-long-for-one-label/docker"
  labels   = { note = "renewed" }
  ttl      = "87000h"
  renew_on = "second"
  docker   = { "image" : "busybox:local", "command" : ["sleep", "86400"] }
}

resource "crabbox_fixed_lease" "proxmox_lxc" {
  lease_id    = "cbx_9f64aff344bb"
  slug        = "fixture"
  labels      = { note = "a=b\n<é>" }
  ttl         = "87600h"
  proxmox_lxc = { "node" : "pve1", "os_template" : "local:vztmpl/debian-13-standard_13.6-1_amd64.tar.zst", "storage" : "local-lvm" }
}

resource "crabbox_lease" "proxmox_lxc_named" {
  name        = "Acme/web app/a=b;<é>/a-name-that-is-too-long-for-one-label/proxmox_lxc"
  labels      = { note = "renewed" }
  ttl         = "87000h"
  renew_on    = "second"
  proxmox_lxc = { "node" : "pve1", "os_template" : "local:vztmpl/debian-13-standard_13.6-1_amd64.tar.zst", "storage" : "local-lvm" }
}

resource "crabbox_fixed_lease" "proxmox_vm" {
  lease_id   = "cbx_4885d502a78c"
  slug       = "fixture"
  labels     = { note = "a=b\n<é>" }
  ttl        = "87600h"
  proxmox_vm = { "disk_gb" : 16, "node" : "pve1", "template_id" : 9000 }
}

resource "crabbox_lease" "proxmox_vm_named" {
  name       = "Acme/web app/a=b;<é>/a-name-that-is-too-long-for-one-label/proxmox_vm"
  labels     = { note = "renewed" }
  ttl        = "87000h"
  renew_on   = "second"
  proxmox_vm = { "disk_gb" : 16, "node" : "pve1", "template_id" : 9000 }
}
