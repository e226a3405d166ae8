"""Starts Dagster's three servers for one project, and ends them with all their runs."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import IO

import dagster as dg
from filelock import FileLock, Timeout

from skill_evals.defs import home, runs, webserver
from skill_evals.defs.in_process import open_instance
from skill_evals.defs.keeper import kept
from skill_evals.errors import InputError, SetupError
from skill_evals.settings import CONFIG_NAME, Project, WatchRules
from skill_evals.store.store import Store

HOST = "127.0.0.1"
DEFINITIONS = "skill_evals.defs.definitions"


class Server:
    """What `dagster dev` starts, but with the web server that answers only its own pages."""

    def __init__(
        self, stack: ExitStack, folder: Path, variables: Mapping[str, str], port: int
    ) -> None:
        self.url = f"http://{HOST}:{port}"
        self._stack, self._folder, self._variables, self._port = stack, folder, variables, port
        self._processes: list[subprocess.Popen[bytes]] = []
        self._log: IO[bytes] = stack.enter_context((folder / "ui.log").open("wb"))
        # A socket's path must be short, which the project's may not be.
        self._socket = Path(stack.enter_context(tempfile.TemporaryDirectory()), "code")
        code = ["code-server", "start", "-m", DEFINITIONS, "--socket", str(self._socket)]
        self._start("dagster", *code, "--location-name", DEFINITIONS)

    def wait_until_up(self) -> None:
        self._wait_for(self._socket.exists, "Dagster did not start")
        location = {"socket": str(self._socket), "location_name": DEFINITIONS}
        workspace = self._socket.with_name("workspace.yaml")
        workspace.write_text(json.dumps({"load_from": [{"grpc_server": location}]}))
        address = ["--host", HOST, "--port", str(self._port), "--dagster-log-level", "warning"]
        self._start(webserver.__name__, *address, "--workspace", str(workspace))
        self._start("dagster._daemon", "run", "--workspace", str(workspace))
        self._wait_for(self._answers, "Dagster did not start")

    def wait(self) -> None:
        self._wait_for(lambda: False, "Dagster has stopped")

    def _start(self, module: str, *arguments: str) -> None:
        # Not in the project, where Dagster would read a .env and import the project's modules.
        process = subprocess.Popen(
            [sys.executable, "-m", module, *arguments, "--log-level", "warning"],
            cwd=self._folder,
            env={**os.environ, **self._variables},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        self._stack.enter_context(kept(process.pid))
        self._processes.append(process)

    def _wait_for(self, condition: Callable[[], bool], otherwise: str) -> None:
        while all(process.poll() is None for process in self._processes):
            if condition():
                return
            time.sleep(0.2)
        raise SetupError(otherwise, f"see {self._log.name}")

    def _answers(self) -> bool:
        connection = HTTPConnection(HOST, self._port, timeout=5)
        with suppress(OSError, HTTPException), closing(connection):
            connection.request("GET", "/server_info")
            return connection.getresponse().status == 200
        return False


@contextmanager
def serving(project: Project, port: int, switched_on: Sequence[str]) -> Iterator[Server]:
    store = Store(project.state)
    _require_schedule(project.settings.watch)
    webserver.named_hosts()  # a mistake in them is said here, not in the log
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
        yield Server(stack, folder, variables, port)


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
