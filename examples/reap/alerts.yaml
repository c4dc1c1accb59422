# Prometheus rules for the metrics of `reap --every 5m --metrics-file`.
groups:
  - name: crabbox
    rules:
      - alert: CrabboxReapNotSucceeding
        expr: time() - crabbox_reap_last_success_timestamp_seconds > 30 * 60
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No round of reap has succeeded in 30 minutes, so ttl may not be enforced.
      - alert: CrabboxReapMetricsMissing
        expr: absent(crabbox_reap_last_success_timestamp_seconds)
        for: 30m
        labels:
          severity: critical
        annotations:
          summary: No reap reports metrics.
      - alert: CrabboxLeasesOverdue
        expr: crabbox_overdue_leases > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Leases of {{ $labels.project }} on {{ $labels.backend }} should have been stopped or released, and were not.
      - alert: CrabboxProjectNearLimit
        expr: crabbox_project_open_leases / crabbox_project_max_leases >= 0.9
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.project }} uses {{ $value | humanizePercentage }} of its max_leases."
      - alert: CrabboxPoolRefillFailing
        expr: crabbox_pool_refill_failures > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The pool {{ $labels.project }}/{{ $labels.pool }} cannot be refilled. doctor shows the error.
      - alert: CrabboxReapWarning
        expr: crabbox_reap_warnings > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: reap keeps warning of {{ $labels.code }}.
