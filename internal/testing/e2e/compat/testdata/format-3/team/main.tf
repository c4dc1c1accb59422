provider "crabbox" { project = "web" }

resource "crabbox_project" "web" {
  name        = "web"
  max_leases  = 3
  default_ttl = "3000d"
  max_ttl     = "3650d"
}

resource "crabbox_pool" "ci" {
  name        = "ci"
  size        = 1
  max_age     = "3650d"
  proxmox_lxc = { "node" : "pve1", "os_template" : "local:vztmpl/debian-13-standard_13.6-1_amd64.tar.zst", "storage" : "local-lvm" }
  depends_on  = [crabbox_project.web]
}

resource "crabbox_lease" "claimed" {
  name      = "ci/1 é"
  from_pool = crabbox_pool.ci.name
}