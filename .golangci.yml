version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - forcetypeassert
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilerr
    - nolintlint
    - predeclared
    - revive
    - rowserrcheck
    - sqlclosecheck
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        pure:
          files: ["**/internal/lease/*.go", "**/internal/reconcile/*.go", "**/internal/diagnostic/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic
            - terraform.local/crabbox/terraform-provider-crabbox/internal/lease
            - al.essio.dev/pkg/shellescape
            - golang.org/x/text/unicode/norm
          deny:
            - { pkg: bufio, desc: this package does no I/O }
            - { pkg: context, desc: this package does no I/O }
            - { pkg: database, desc: this package does no I/O }
            - { pkg: io, desc: this package does no I/O }
            - { pkg: log, desc: this package does no I/O }
            - { pkg: net, desc: this package does no I/O }
            - { pkg: os, desc: this package does no I/O }
            - { pkg: path/filepath, desc: this package does no I/O }
            - { pkg: syscall, desc: this package does no I/O }
        engine:
          files: ["**/internal/engine/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/cenkalti/backoff/v5
            - github.com/hashicorp/go-hclog
            - terraform.local/crabbox/terraform-provider-crabbox/internal/cache
            - terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic
            - terraform.local/crabbox/terraform-provider-crabbox/internal/lease
            - terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile
            - golang.org/x/sync/errgroup
          deny:
            - { pkg: database, desc: the engine knows the Ledger interface only }
            - { pkg: net, desc: the engine knows the Backend interface only }
        simulators:
          files: ["**/internal/testing/sim/**"]
          list-mode: lax
          allow:
            - terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env
            - terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim
            - terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy
          deny:
            - { pkg: terraform.local/crabbox, desc: a simulator shares no code with the product }
            - { pkg: github.com/luthermonson/go-proxmox, desc: a simulator shares no code with its client }
        framework-only:
          deny:
            - { pkg: github.com/hashicorp/terraform-plugin-sdk, desc: use terraform-plugin-framework }
    errcheck:
      exclude-functions:
        - (*database/sql.Rows).Close
        - (io.ReadCloser).Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    exhaustive:
      default-signifies-exhaustive: true
  exclusions:
    rules:
      # It returns the error that it has checked, for the tests that look further.
      - { linters: [errcheck], source: "AssertError\\(" }

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [terraform.local/crabbox]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
