output "lease_id" {
  value = provider::crabbox::lease_id("abc") # cbx_ba7816bf8f01
}
