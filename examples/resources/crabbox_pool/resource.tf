resource "crabbox_pool" "ci" {
  name       = "ci"
  size       = 3
  max_age    = "12h"
  proxmox_vm = { node = "pve1", template_id = 9000 }
}
