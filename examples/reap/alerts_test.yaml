# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy reap
    interval: 5m
    input_series:
      - { series: crabbox_reap_last_success_timestamp_seconds, values: 0+300x12 }
      - { series: 'crabbox_overdue_leases{backend="docker",project="web"}', values: 0 1 0 0 2 0 0 0 0 0 0 0 1 }
      - { series: 'crabbox_reap_warnings{code="overdue_skipped"}', values: 0+0x12 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 1h, exp_samples: [] }

  - name: a reap that has lost its credentials
    interval: 1m
    input_series:
      - { series: crabbox_reap_last_success_timestamp_seconds, values: 0+0x60 }
      - { series: 'crabbox_overdue_leases{backend="docker",project="web"}', values: 1+0x60 }
      - { series: 'crabbox_reap_warnings{code="overdue_skipped"}', values: 1+0x60 }
      - { series: 'crabbox_pool_refill_failures{project="web",pool="ci"}', values: 3+0x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="CrabboxReapNotSucceeding"}', value: 1 }
          - { labels: '{alertname="CrabboxLeasesOverdue"}', value: 1 }
          - { labels: '{alertname="CrabboxPoolRefillFailing"}', value: 1 }
          - { labels: '{alertname="CrabboxReapWarning"}', value: 1 }

  - name: one project at its limit
    interval: 1m
    input_series:
      - { series: crabbox_reap_last_success_timestamp_seconds, values: 0+60x60 }
      - { series: 'crabbox_project_open_leases{project="web"}', values: 20+0x60 }
      - { series: 'crabbox_project_max_leases{project="web"}', values: 20+0x60 }
      - { series: 'crabbox_project_open_leases{project="db"}', values: 3+0x60 }
      - { series: 'crabbox_project_max_leases{project="db"}', values: 20+0x60 }
      - { series: 'crabbox_project_open_leases{project="default"}', values: 99+0x60 }
    promql_expr_test:
      - expr: count by (alertname, project) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="CrabboxProjectNearLimit",project="web"}', value: 1 }

  - name: no reap at all
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="CrabboxReapMetricsMissing"}', value: 1 }
