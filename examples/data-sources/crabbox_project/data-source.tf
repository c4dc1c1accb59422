data "crabbox_project" "web" {
  name = "web"
}

output "usage" {
  value = "${data.crabbox_project.web.lease_count} open, ${data.crabbox_project.web.waiting_count} waiting"
}
