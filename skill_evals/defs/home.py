"""The project's own Dagster instance folder. Importing this does not import Dagster."""

import io
import os
from pathlib import Path

from skill_evals.records import digest
from skill_evals.store.files import Folder
from skill_evals.store.store import Store
from skill_evals.verdicts.history import Recorded

# The two that spend money by themselves.
SENSOR, SCHEDULE = "rerun_edits", "every_night"
# How `skill-evals ui` tells Dagster's processes where the project is, and which of the two are on.
PROJECT_VARIABLE, SWITCHED_ON_VARIABLE = "SKILL_EVALS_PROJECT", "SKILL_EVALS_SWITCHED_ON"

CONFIGURATION = """\
telemetry:
  enabled: false
nux:
  enabled: false
# Capturing file descriptors would swallow the terminal's progress display.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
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
"""


def dagster_home(store: Store) -> Path:
    home = store.state / "dagster"
    if not (home / "dagster.yaml").exists():
        Folder(home).write("dagster.yaml", io.BytesIO(CONFIGURATION.encode()))
    return home


def default_status(name: str) -> str:
    return "RUNNING" if name in os.environ.get(SWITCHED_ON_VARIABLE, "").split() else "STOPPED"


def is_shown(store: Store, recorded: Recorded) -> bool:
    """Whether Dagster has materialised this result. The mark goes when its folder is deleted."""
    mark = _mark(store, recorded)
    return mark.exists() and mark.read_text() == recorded.id


def mark_shown(store: Store, recorded: Recorded) -> None:
    mark = _mark(store, recorded)
    mark.parent.mkdir(parents=True, exist_ok=True)
    mark.write_text(recorded.id)


def _mark(store: Store, recorded: Recorded) -> Path:
    name = digest(recorded.evaluation.skill, recorded.evaluation.target)[:16]
    return store.state / "dagster" / "shown" / name
