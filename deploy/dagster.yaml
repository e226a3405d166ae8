# Dagster on PostgreSQL, with its runs on Celery workers. See docs/deployment.md.
telemetry:
  enabled: false
nux:
  enabled: false
storage:
  postgres:
    postgres_url: {env: DAGSTER_POSTGRES_URL}
run_launcher:
  module: skill_evals.defs.celery_launcher
  class: WatchfulCeleryRunLauncher
  config:
    broker: {env: CELERY_BROKER_URL}
    backend: {env: CELERY_RESULT_BACKEND}
# The workers' slots are the limit, and runs wait for one in Redis.
run_queue:
  dequeue_interval_seconds: 1
  max_concurrent_runs: -1
run_monitoring:
  enabled: true
  poll_interval_seconds: 5
  start_timeout_seconds: 86400
  max_resume_run_attempts: 0
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false
# The sensors tick every five seconds.
retention:
  sensor:
    purge_after_days: {skipped: 1, failure: 7, success: 30}
