data "crabbox_leases" "previews" {
  name   = "acme/web/*"
  status = "acquired"
}

# The list comes from the ledger. Look a lease up to see its machine.
data "crabbox_lease" "preview" {
  for_each = toset(data.crabbox_leases.previews.leases[*].name)
  name     = each.key
}

output "ip_addresses" {
  value = { for name, lease in data.crabbox_lease.preview : name => lease.ip_address }
}
