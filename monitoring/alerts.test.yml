rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'redis_script_values{key="mycache_up"}', values: 1x20 0x30}
      - {series: 'redis_script_values{key="mycache_degraded"}', values: 0x20 1x30}
      - {series: 'redis_script_values{key="mycache_lag_ms"}', values: 900x20 4000x30}
      - {series: 'redis_script_values{key="mycache_rows_wrong"}', values: 3x20 4x30}
      - {series: 'redis_script_values{key="mycache_errors_mysqltimeout"}', values: 5x20 5+60x30}
      - {series: 'redis_script_values{key="mycache_errors_overloaded"}', values: 5x20 5+1x30}
      - {series: 'redis_script_values{key="mycache_tables_dropped"}', values: 0+1x20 20+60x30}
      - {series: 'redis_script_values{key="mycache_queue_age_ms"}', values: 50x20 20000x30}
      - {series: 'redis_script_values{key="mycache_dead_letters"}', values: 0x20 1x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 19m, exp_samples: []}
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 45m, exp_samples: [{labels: "{}", value: 9}]}
