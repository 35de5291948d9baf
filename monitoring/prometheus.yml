# A job for the exporter that runs metrics.lua. The exporter gives every figure as redis_script_values{key="..."}, and
# these rules turn the key into a name and labels. Redis's own metrics pass unchanged.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: redis
    static_configs:
      - targets: ["127.0.0.1:9121"]
    metric_relabel_configs:
      # mycache_table.<name>.<field> and mycache_query.<name>.<field>. The name may have dots of its own.
      - source_labels: [__name__, key]
        regex: '(?s)redis_script_values;mycache_table\.(.+)\.\w+'
        target_label: table
      - source_labels: [__name__, key]
        regex: '(?s)redis_script_values;mycache_query\.(.+)\.\w+'
        target_label: query
      - source_labels: [__name__, key]
        regex: '(?s)redis_script_values;(mycache_table|mycache_query)\..+\.(\w+)'
        target_label: __name__
        replacement: ${1}_${2}
      # mycache_<field>
      - source_labels: [__name__, key]
        regex: 'redis_script_values;(mycache_\w+)'
        target_label: __name__
      # The end of some names is an error's code, or the reason for an eviction.
      - source_labels: [__name__]
        regex: 'mycache_errors_(\w+)'
        target_label: code
      - source_labels: [__name__]
        regex: 'mycache_\w*(?:broad_evictions|entries_lost)_(\w+)'
        target_label: reason
      - source_labels: [__name__]
        regex: '(mycache_errors|mycache_\w*(?:broad_evictions|entries_lost))_\w+'
        target_label: __name__
      - source_labels: [__name__]
        regex: 'mycache_\w+'
        target_label: key
        replacement: ""
