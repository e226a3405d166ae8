"""dagster-celery's run launcher, able to tell that a worker has died.

It goes by the task's last recorded state, which stays STARTED when the whole machine is lost.
"""

from typing import Any

import dagster as dg
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_TASK_ID_TAG

ANSWER_SECONDS = 15


class WatchfulCeleryRunLauncher(CeleryRunLauncher):
    def check_run_worker_health(self, run: dg.DagsterRun) -> Any:
        task = self.celery.AsyncResult(run.tags[DAGSTER_CELERY_TASK_ID_TAG])
        if task.state == "STARTED" and (worker := (task.info or {}).get("hostname")):
            asking = self.celery.control.inspect([worker], timeout=ANSWER_SECONDS)
            has_it = (asking.query_task(task.id) or {}).get(worker)
            if not has_it and task.state == "STARTED":  # it may have ended meanwhile
                lost = ConnectionError(f"{worker} has lost this run.")
                self.celery.backend.mark_as_failure(task.id, lost)
        return super().check_run_worker_health(run)
