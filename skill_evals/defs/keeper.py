"""Ends Dagster with all its runs, however `skill-evals ui` ends."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

WIND_DOWN_SECONDS = 20
# For the processes that remove a run's boxes and containers once it has ended.
CLEAR_UP_SECONDS = 3


@contextmanager
def kept(pid: int) -> Iterator[None]:
    """After `kill -9` the sensor would go on spending, so a second process waits for our end."""
    dagster, session = psutil.Process(pid), os.getsid(pid)
    argv = [sys.executable, "-P", "-m", __name__, str(pid)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True):
        try:
            yield
        finally:
            _end(dagster, session)


def _end(dagster: psutil.Process, session: int) -> None:
    """Dagster would leave its runs, and their agents, to finish in the background."""
    processes, own = [dagster], []
    with suppress(psutil.Error):
        processes += dagster.children(recursive=True)
    # Agents and commands have sessions of their own, and their runs stop them. One that died
    # before its run knew of the end would be taken for one that failed.
    for process in processes:
        with suppress(ProcessLookupError):
            own += [process] if os.getsid(process.pid) == session else []
    _signal(own, signal.SIGTERM)
    psutil.wait_procs(own, timeout=WIND_DOWN_SECONDS)
    _, left = psutil.wait_procs(processes, timeout=CLEAR_UP_SECONDS)
    _signal([process for process in processes if process in left], signal.SIGKILL)
    psutil.wait_procs(left, timeout=WIND_DOWN_SECONDS)


def _signal(processes: list[psutil.Process], ending: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(ending)


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        watched = psutil.Process(int(sys.argv[1]))
        its_session = os.getsid(watched.pid)
        sys.stdin.read()
        _end(watched, its_session)
