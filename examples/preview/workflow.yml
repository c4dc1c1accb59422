name: Preview

on:
  pull_request:
    types: [opened, reopened, synchronize, closed]
  schedule:
    - cron: "0 * * * *"

# One run at a time for each pull request, so that a slow deploy cannot follow the clean-up.
concurrency: preview-${{ github.event.number }}

env:
  CRABBOX_LEDGER: ${{ secrets.CRABBOX_LEDGER }}
  DOCKER_HOST: ${{ vars.PREVIEW_DOCKER_HOST }}
  TF_VAR_preview: ${{ github.repository }}/pr-${{ github.event.number }}
  TF_VAR_commit: ${{ github.event.pull_request.head.sha }}

jobs:
  deploy:
    if: github.event_name == 'pull_request' && github.event.action != 'closed'
    runs-on: self-hosted # with terraform and this provider installed
    steps:
      - uses: actions/checkout@v5
      - run: terraform init
      - run: terraform apply -auto-approve

  end:
    if: github.event.action == 'closed'
    runs-on: self-hosted
    steps:
      - run: terraform-provider-crabbox release --name "$TF_VAR_preview" --yes

  reap:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    steps:
      - run: terraform-provider-crabbox reap --yes --strict
