"""The project's own Dagster instance folder. Importing this does not import Dagster."""

from pathlib import Path

from skill_evals.benchmark.history import Recorded
from skill_evals.records import digest
from skill_evals.store.store import Store

CONFIGURATION = """\
telemetry:
  enabled: false
# Capturing file descriptors would swallow the terminal's progress display.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
"""


def dagster_home(store: Store) -> Path:
    home = store.state / "dagster"
    if not (home / "dagster.yaml").exists():
        home.mkdir(parents=True, exist_ok=True)
        (home / "dagster.yaml").write_text(CONFIGURATION)
    return home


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
