# Prometheus alert rules for the metrics as prometheus.yml names them. The thresholds suit the default settings.
groups:
  - name: mycache
    rules:
      - alert: MycacheCannotReachMysql
        expr: mycache_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: Misses fail. Run MYCACHE.DOCTOR.}
      - alert: MycacheDegraded
        expr: mycache_degraded == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Something needs attention. See health_reason in MYCACHE.STATUS.}
      - alert: MycacheMirrorIncomplete
        expr: mycache_mirrors_incomplete > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: A mirror lacks rows. See health_reason in MYCACHE.STATUS.}
      - alert: MycacheQueryFails
        expr: mycache_queries_failing > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: A query in the catalog no longer runs. See cached_queries in MYCACHE.STATUS.}
      - alert: MycachePoolStarved
        expr: mycache_pool_starved > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: Calls wait for connections that slow work holds. See health_reason in MYCACHE.STATUS.}
      - alert: MycacheFeedLags
        expr: mycache_lag_ms > 3000
        for: 2m
        labels: {severity: warning}
        annotations: {summary: Hits end when the lag reaches max-stale-ms.}
      - alert: MycacheWrongRows
        expr: increase(mycache_rows_wrong[30m]) > 0
        labels: {severity: warning}
        annotations: {summary: Something writes to MySQL unseen by the feed. Run MYCACHE.VERIFY.}
      - alert: MycacheCallsTimeOut
        expr: rate(mycache_errors{code="mysqltimeout"}[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: MySQL is too slow for timeout-ms.}
      - alert: MycacheOverloaded
        expr: increase(mycache_errors{code="overloaded"}[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: A queue of misses or writes is full.}
      - alert: MycacheDropsTablesOften
        expr: rate(mycache_tables_dropped[10m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Whole tables keep being dropped. See broad_evictions in MYCACHE.STATUS.}
      - alert: MycacheQueueStalls
        expr: mycache_queue_age_ms > 10000
        for: 1m
        labels: {severity: critical}
        annotations: {summary: Queued writes do not reach MySQL. See queue_error in MYCACHE.STATUS.}
      - alert: MycacheRejectedWrites
        expr: mycache_dead_letters > 0
        labels: {severity: warning}
        annotations: {summary: MySQL has rejected queued writes. They are in the dead-letter stream.}
