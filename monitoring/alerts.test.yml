rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: mycache_up, values: 1x20 0x30}
      - {series: mycache_degraded, values: 0x20 1x30}
      - {series: mycache_lag_ms, values: 900x20 4000x30}
      - {series: mycache_rows_wrong, values: 3x20 4x30}
      - {series: 'mycache_errors{code="mysqltimeout"}', values: 5x20 5+60x30}
      - {series: 'mycache_errors{code="overloaded"}', values: 5x20 5+1x30}
      - {series: mycache_tables_dropped, values: 0+1x20 20+60x30}
      - {series: mycache_queue_age_ms, values: 50x20 20000x30}
      - {series: mycache_dead_letters, values: 0x20 1x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 19m, exp_samples: []}
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 45m, exp_samples: [{labels: "{}", value: 9}]}

  # Each reason has an alert of its own, which ignores a minute's trouble and ends with its cause.
  - interval: 1m
    input_series:
      - {series: mycache_mirrors_incomplete, values: 0 1 0x7 1x19 0x9}
      - {series: mycache_queries_failing, values: 0 1 0x7 1x19 0x9}
      - {series: mycache_pool_starved, values: 0 1 0x7 1x19 0x9}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 2m, exp_samples: []}
      - {expr: count(ALERTS), eval_time: 32m, exp_samples: []}
    alert_rule_test:
      - alertname: MycacheMirrorIncomplete
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A mirror lacks rows. See health_reason in MYCACHE.STATUS.}
      - alertname: MycacheQueryFails
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A query in the catalog no longer runs. See cached_queries in MYCACHE.STATUS.}
      - alertname: MycachePoolStarved
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Calls wait for connections that slow work holds. See health_reason in MYCACHE.STATUS.}
