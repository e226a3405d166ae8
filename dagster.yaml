telemetry:
  enabled: false
nux:
  enabled: false
# Each run has `jobs` agents of its own. A backfill leaves room for an edit's run.
run_queue:
  dequeue_interval_seconds: 1
  max_concurrent_runs: 6
  tag_concurrency_limits:
    - {key: dagster/backfill, limit: 2}
    - {key: dagster/sensor_name, value: {applyLimitPerUniqueValue: true}, limit: 2}
# The sensors tick every five seconds.
retention:
  sensor:
    purge_after_days: {skipped: 1, failure: 7, success: 30}
