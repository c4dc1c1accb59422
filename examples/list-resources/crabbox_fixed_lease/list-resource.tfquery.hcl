# Run `terraform query`, or add -generate-config-out=leases.tf to import what it finds.
# This needs Terraform 1.14. Under OpenTofu, use the crabbox_leases data source.
list "crabbox_fixed_lease" "runners" {
  provider = crabbox

  config {
    labels = { team = "build" }
  }
}
