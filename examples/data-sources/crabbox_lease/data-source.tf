data "crabbox_lease" "preview" {
  name = "acme/web/pr-42"
}

output "ip_address" {
  value = data.crabbox_lease.preview.ready ? data.crabbox_lease.preview.ip_address : null
}
