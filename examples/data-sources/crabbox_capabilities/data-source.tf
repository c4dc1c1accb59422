data "crabbox_capabilities" "all" {}

output "backends_that_need_reap" {
  value = [for name, backend in data.crabbox_capabilities.all.backends : name if !backend.native_expiry]
}
