# Prometheus alert rules for the metrics of metrics.lua. The thresholds suit the default settings.
groups:
  - name: mycache
    rules:
      - alert: MycacheCannotReachMysql
        expr: redis_script_values{key="mycache_up"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: Misses fail. Run MYCACHE.DOCTOR.}
      - alert: MycacheDegraded
        expr: redis_script_values{key="mycache_degraded"} == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A table has no feed or is behind. Run MYCACHE.DOCTOR.}
      - alert: MycacheFeedLags
        expr: redis_script_values{key="mycache_lag_ms"} > 3000
        for: 2m
        labels: {severity: warning}
        annotations: {summary: Hits end when the lag reaches max-stale-ms.}
      - alert: MycacheWrongRows
        expr: increase(redis_script_values{key="mycache_rows_wrong"}[30m]) > 0
        labels: {severity: warning}
        annotations: {summary: Something writes to MySQL unseen by the feed. Run MYCACHE.VERIFY.}
      - alert: MycacheCallsTimeOut
        expr: rate(redis_script_values{key="mycache_errors_mysqltimeout"}[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: MySQL is too slow for timeout-ms.}
      - alert: MycacheOverloaded
        expr: increase(redis_script_values{key="mycache_errors_overloaded"}[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: A queue of misses or writes is full.}
      - alert: MycacheDropsTablesOften
        expr: rate(redis_script_values{key="mycache_tables_dropped"}[10m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Whole tables keep being dropped. See broad_evictions in MYCACHE.STATUS.}
      - alert: MycacheQueueStalls
        expr: redis_script_values{key="mycache_queue_age_ms"} > 10000
        for: 1m
        labels: {severity: critical}
        annotations: {summary: Queued writes do not reach MySQL. See queue_error in MYCACHE.STATUS.}
      - alert: MycacheRejectedWrites
        expr: redis_script_values{key="mycache_dead_letters"} > 0
        labels: {severity: warning}
        annotations: {summary: MySQL has rejected queued writes. They are in the dead-letter stream.}
