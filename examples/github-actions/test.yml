name: Test on a leased VM

on:
  push:
  schedule:
    - cron: "*/30 * * * *"

# Runners keep no disk, so the ledger is in PostgreSQL. Terraform's state can be thrown away.
env:
  CRABBOX_LEDGER: ${{ secrets.CRABBOX_LEDGER }}
  CRABBOX_PROXMOX_API_URL: ${{ vars.PROXMOX_URL }}
  CRABBOX_PROXMOX_TOKEN_ID: ${{ vars.PROXMOX_TOKEN_ID }}
  CRABBOX_PROXMOX_TOKEN_SECRET: ${{ secrets.PROXMOX_TOKEN_SECRET }}

defaults:
  run:
    shell: bash # with pipefail

jobs:
  test:
    if: github.event_name == 'push'
    runs-on: self-hosted # with terraform, ssh and this provider, and a route to the VMs
    env:
      TF_VAR_run: ${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v5
      - name: Lease a VM
        run: |
          ssh-keygen -q -t ed25519 -N "" -f "$RUNNER_TEMP/key"
          export TF_VAR_ssh_public_key="$(cat "$RUNNER_TEMP/key.pub")"
          terraform init
          # A second apply finishes the job after a passing failure.
          terraform apply -auto-approve || terraform apply -auto-approve
      - name: Copy the code
        run: |
          tar c --exclude .git --exclude .terraform --exclude 'terraform.tfstate*' . |
            terraform-provider-crabbox exec "ci/$TF_VAR_run" --ssh-option "IdentityFile=$RUNNER_TEMP/key" \
              -- sh -c 'mkdir -p src && tar x -C src'
      - name: Run the tests
        run: |
          terraform-provider-crabbox exec "ci/$TF_VAR_run" --ssh-option "IdentityFile=$RUNNER_TEMP/key" \
            -- make -C src test
      # This needs no state, so it also works after an apply that was killed.
      - name: Clean up
        if: always()
        run: terraform-provider-crabbox release --label "run=$TF_VAR_run" --yes

  # A lost runner never cleans up. This deletes its VM once the lease's ttl has passed.
  reap:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    steps:
      - run: terraform-provider-crabbox reap --yes --strict
