terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

variable "proxmox_token" {
  type      = string
  sensitive = true
}

# Every setting is optional, and has an environment variable.
provider "crabbox" {
  ledger = "postgres://crabbox@db.example.com/leases?sslmode=verify-full" # password in PGPASSWORD

  proxmox = {
    endpoint  = "https://pve.example.com:8006"
    api_token = var.proxmox_token
  }
}
