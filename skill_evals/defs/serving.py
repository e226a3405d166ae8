"""Starts Dagster's web server and daemon for one project, and ends them with all their runs."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from skill_evals.defs import home, runs
from skill_evals.defs.in_process import open_instance
from skill_evals.defs.keeper import kept
from skill_evals.errors import InputError, SetupError
from skill_evals.settings import CONFIG_NAME, Project, WatchRules
from skill_evals.store.store import Store

HOST = "127.0.0.1"


class Server:
    def __init__(self, process: subprocess.Popen[bytes], port: int, log: Path) -> None:
        self.url = f"http://{HOST}:{port}"
        self._process, self._port, self._log = process, port, log

    def wait_until_up(self) -> None:
        while self._process.poll() is None:
            connection = HTTPConnection(HOST, self._port, timeout=5)
            with suppress(OSError, HTTPException), closing(connection):
                connection.request("GET", "/server_info")
                if connection.getresponse().status == 200:
                    return
            time.sleep(0.2)
        raise SetupError("Dagster did not start", f"see {self._log}")

    def wait(self) -> None:
        self._process.wait()
        raise SetupError("Dagster has stopped", f"see {self._log}")


@contextmanager
def serving(project: Project, port: int, switched_on: Sequence[str]) -> Iterator[Server]:
    store = Store(project.state)
    _require_schedule(project.settings.watch)
    with open_instance(store) as instance, ExitStack() as stack:
        folder = home.dagster_home(store)
        try:
            stack.enter_context(FileLock(folder / "ui.lock", timeout=0))
        except Timeout:
            raise InputError(f"`skill-evals ui` is already running for {project.root}") from None
        port = _free(port)
        _stand_down(instance)
        stack.callback(_stand_down, instance)
        variables = {
            "DAGSTER_HOME": str(folder),
            "SKILL_EVALS_HOME": str(project.state),
            home.PROJECT_VARIABLE: str(project.root),
            home.SWITCHED_ON_VARIABLE: " ".join(switched_on),
        }
        argv = [sys.executable, "-m", "dagster", "dev", "-m", "skill_evals.defs.definitions"]
        log = stack.enter_context((folder / "ui.log").open("wb"))
        # Not in the project, where Dagster would read a .env and import the project's modules.
        process = subprocess.Popen(
            [*argv, "--host", HOST, "--port", str(port), "--log-level", "warning"],
            cwd=folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        stack.enter_context(kept(process.pid))
        yield Server(process, port, Path(log.name))


def _require_schedule(rules: WatchRules) -> None:
    """Else the whole UI would show only that its definitions failed to load."""
    try:
        dg.TimeWindowPartitionsDefinition(
            start="2026-01-01", fmt="%Y-%m-%d", cron_schedule=rules.cron, timezone=rules.timezone
        )
    except Exception as error:
        raise InputError(
            f'{CONFIG_NAME}: watch: "{rules.cron}" in "{rules.timezone}" is not a schedule',
            'write it like cron: "0 3 * * *" and timezone: Europe/Paris',
        ) from error


def _free(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise InputError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}",
            "choose another with --port; 0 takes any that is free",
        ) from error


def _stand_down(instance: dg.DagsterInstance) -> None:
    """Nothing that one daemon left switched on, queued or half done spends under the next."""
    for state in instance.all_instigator_state():
        if state.instigator_name in (home.SENSOR, home.SCHEDULE):
            instance.delete_instigator_state(state.instigator_origin_id, state.selector_id)
    for backfill in instance.get_backfills():
        if backfill.status.value == "REQUESTED":
            canceled = backfill._replace(status=type(backfill.status).CANCELED)
            instance.update_backfill(canceled)
    for run in instance.get_runs(runs.UNFINISHED):
        if not runs.is_owned(run):
            instance.report_run_canceled(run, "`skill-evals ui` was stopped.")
