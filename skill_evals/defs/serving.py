"""Starts Dagster's three servers for one project, and ends them with all their runs."""

import io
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
from importlib.metadata import entry_points
from pathlib import Path
from typing import IO, Any

import dagster as dg
from filelock import FileLock, Timeout

from skill_evals.defs import DEFINITIONS, PROJECT_VARIABLE, SCHEDULE, SENSOR, webserver
from skill_evals.defs.keeper import kept
from skill_evals.errors import InputError, SetupError
from skill_evals.settings import CONFIG_NAME, Project, WatchRules
from skill_evals.store.files import Folder
from skill_evals.store.store import Store

HOST = "127.0.0.1"
ANSWER_SECONDS = 120

CONFIGURATION = """\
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
"""

_PLACE = f'repositoryLocationName: "{DEFINITIONS}", repositoryName: "__repository__"'
_SENSOR = f'sensorSelector: {{{_PLACE}, sensorName: "{SENSOR}"}}'
_SCHEDULE = f'scheduleSelector: {{{_PLACE}, scheduleName: "{SCHEDULE}"}}'
STARTS = {SENSOR: f"startSensor({_SENSOR})", SCHEDULE: f"startSchedule({_SCHEDULE})"}
LEFT_OVER = f"""{{
  sensorOrError({_SENSOR}) {{ ... on Sensor {{ id }} }}
  scheduleOrError({_SCHEDULE}) {{ ... on Schedule {{ id }} }}
  partitionBackfillsOrError(status: REQUESTED) {{
    ... on PartitionBackfills {{ results {{ id }} }}
  }}
  runsOrError(filter: {{statuses: [QUEUED, NOT_STARTED, STARTING, STARTED, CANCELING]}}) {{
    ... on Runs {{ results {{ id }} }}
  }}
}}"""


class Server:
    """What `dagster dev` starts, but with the web server that answers only its own pages."""

    def __init__(
        self,
        stack: ExitStack,
        folder: Path,
        variables: Mapping[str, str],
        port: int,
        switched_on: Sequence[str],
    ) -> None:
        self.url = f"http://{HOST}:{port}"
        self._stack, self._folder, self._variables, self._port = stack, folder, variables, port
        self._switched_on = switched_on
        self._processes: list[subprocess.Popen[bytes]] = []
        self._log: IO[bytes] = stack.enter_context((folder / "ui.log").open("wb"))
        # A socket's path must be short, which the project's may not be.
        self._socket = Path(stack.enter_context(tempfile.TemporaryDirectory()), "code")
        code = ["code-server", "start", "-m", DEFINITIONS, "--socket", str(self._socket)]
        self._start(*_script("dagster"), *code, "--location-name", DEFINITIONS)

    def wait_until_up(self) -> None:
        self._wait_for(self._socket.exists, "Dagster did not start")
        location = {"socket": str(self._socket), "location_name": DEFINITIONS}
        workspace = self._socket.with_name("workspace.yaml")
        workspace.write_text(json.dumps({"load_from": [{"grpc_server": location}]}))
        address = ["--host", HOST, "--port", str(self._port), "--dagster-log-level", "warning"]
        self._start("-m", webserver.__name__, *address, "--workspace", str(workspace))
        self._wait_for(self._answers, "Dagster did not start")
        self._stand_down()
        self._start(*_script("dagster-daemon"), "run", "--workspace", str(workspace))

    def wait(self) -> None:
        self._wait_for(lambda: False, "Dagster has stopped")

    def _start(self, *arguments: str) -> None:
        # Not in the project, where Dagster would read a .env and import the project's modules.
        process = subprocess.Popen(
            [sys.executable, *arguments, "--log-level", "warning"],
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
        raise self._fault(otherwise)

    def _fault(self, message: str) -> SetupError:
        hint = f"see {self._log.name}; if its database is damaged, delete {self._folder}"
        return SetupError(message, f"{hint}, and the results come back from the store")

    def _answers(self) -> bool:
        connection = HTTPConnection(HOST, self._port, timeout=5)
        with suppress(OSError, HTTPException), closing(connection):
            connection.request("GET", "/server_info")
            answer = connection.getresponse()
            if answer.getheader("X-Frame-Options") != "DENY":
                raise self._fault("Dagster's web server started without its guard")
            return answer.status == 200
        return False

    def _stand_down(self) -> None:
        """Nothing that one daemon left switched on, queued or half done spends under the next.
        Starting afresh also keeps the sensor and the schedule from catching up on what they missed.
        """
        left = self._ask(LEFT_OVER)
        calls = [
            f'stopSensor(id: "{left["sensorOrError"]["id"]}")',
            f'stopRunningSchedule(id: "{left["scheduleOrError"]["id"]}")',
            *(STARTS[name] for name in self._switched_on),
        ]
        for backfill in left["partitionBackfillsOrError"]["results"]:
            calls.append(f'cancelPartitionBackfill(backfillId: "{backfill["id"]}")')
        for run in left["runsOrError"]["results"]:
            policy = "MARK_AS_CANCELED_IMMEDIATELY"
            calls.append(f'terminateRun(runId: "{run["id"]}", terminatePolicy: {policy})')
        for call in calls:
            self._ask(f"mutation {{ {call} {{ __typename }} }}")

    def _ask(self, query: str) -> Any:
        """Dagster's GraphQL API, which answers most faults as data of an error type."""
        connection = HTTPConnection(HOST, self._port, timeout=ANSWER_SECONDS)
        with suppress(OSError, HTTPException, ValueError), closing(connection):
            body = json.dumps({"query": query})
            connection.request("POST", "/graphql", body, {"Content-Type": "application/json"})
            answer = json.load(connection.getresponse())
            parts = (answer.get("data") or {}).values()
            if parts and all(one and "Error" not in one.get("__typename", "") for one in parts):
                return answer["data"]
        raise self._fault("Dagster could not load the pipeline, or reset what was left running")


def dagster_home(store: Store) -> Path:
    store.create()
    home = store.state / "dagster"
    if not (home / "dagster.yaml").exists():
        Folder(home).write("dagster.yaml", io.BytesIO(CONFIGURATION.encode()))
    return home


@contextmanager
def serving(project: Project, port: int, switched_on: Sequence[str]) -> Iterator[Server]:
    store = Store(project.state)
    _require_schedule(project.settings.watch)
    webserver.named_hosts()  # a mistake in them is said here, not in the log
    with ExitStack() as stack:
        folder = dagster_home(store)
        try:
            stack.enter_context(FileLock(folder / "ui.lock", timeout=0))
        except Timeout:
            raise InputError(f"`skill-evals ui` is already running for {project.root}") from None
        port = _free(port)
        variables = {
            "DAGSTER_HOME": str(folder),
            "SKILL_EVALS_HOME": str(project.state),
            PROJECT_VARIABLE: str(project.root),
        }
        yield Server(stack, folder, variables, port, switched_on)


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


def _script(name: str) -> tuple[str, str]:
    """Python's arguments for a console script, whose file need not be on PATH."""
    script = entry_points(group="console_scripts")[name]
    return "-c", f"import {script.module}; {script.module}.{script.attr}()"
