name: Scheduled

# What CI leaves out: the full test matrix, and the searches with random seeds. Each search prints its seed.
on:
  schedule:
    - cron: "23 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  make:
    strategy:
      fail-fast: false
      matrix:
        target: [test-all, race-all, model, fuzz, chaos]
    runs-on: ubuntu-latest
    timeout-minutes: 180
    # test-all and chaos start a Docker engine of their own, from Debian's packages, as root.
    container:
      image: golang:1.26-bookworm
      options: --privileged
    env:
      CI: "true"
      CRABBOX_PINNED_TOOLS: "1"
    steps:
      - run: apt-get update && apt-get install -y bzip2 unzip
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make ${{ matrix.target }}
