resource "crabbox_project" "web" {
  name        = "web"
  max_leases  = 20
  default_ttl = "8h"
  max_ttl     = "7d"
}
