terraform {
  required_providers {
    crabbox = { source = "terraform.local/crabbox/crabbox" }
  }
}

# The cluster comes from KUBECONFIG or ~/.kube/config, as it does for kubectl.
provider "crabbox" {}

variable "run_id" {
  description = "Names this run. The same value always gives the same lease, which is used once."
  type        = string
}

variable "namespace" {
  description = "Namespace of the warm pool."
  type        = string
  default     = "agents"
}

variable "warm_pool" {
  description = "SandboxWarmPool to claim from."
  type        = string
  default     = "pool"
}

resource "crabbox_fixed_lease" "agent" {
  lease_id = provider::crabbox::lease_id("agent/${var.run_id}")
  ttl      = "1h"
  labels   = { team = "agents" }

  agent_sandbox = {
    namespace  = var.namespace
    warm_pool  = var.warm_pool
    pod_labels = { "sandbox.users.io/purpose" = "ci" }
  }
}

output "lease_id" {
  value = crabbox_fixed_lease.agent.lease_id
}

output "pod_ip" {
  value = crabbox_fixed_lease.agent.ip_address
}

output "pod_name" {
  description = "For kubectl exec and kubectl logs."
  value       = crabbox_fixed_lease.agent.sandbox_name
}

output "expires_at" {
  value = crabbox_fixed_lease.agent.expires_at
}
