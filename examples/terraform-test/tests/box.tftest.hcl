variables {
  environment = "test"    # no real stack has this name
  if_exists   = "replace" # whatever a killed test has left is reused or deleted
  ttl         = "30m"
}

run "create" {
  assert {
    condition     = crabbox_lease.box.ready
    error_message = "The machine is not ready."
  }
}

run "renew" {
  variables {
    ttl = "1h"
  }

  assert {
    condition     = crabbox_lease.box.renewed_at != null
    error_message = "A new ttl did not renew the lease."
  }
}

run "resize" {
  variables {
    memory_mb = 128
  }

  assert {
    condition     = crabbox_lease.box.ready && crabbox_lease.box.renewed_at == null
    error_message = "A new size did not make a new machine."
  }
}
