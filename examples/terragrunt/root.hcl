# Every unit leases one runner, named after the run and the unit's folder. All units use the one
# ledger that CRABBOX_LEDGER names, or the user's default one.
terraform {
  source = "${get_parent_terragrunt_dir()}/modules/runner"
}

inputs = {
  name = "ci/${get_env("RUN_ID")}/${path_relative_to_include()}"
}
