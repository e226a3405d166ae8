"""Ends Dagster with all its runs, however `skill-evals ui` ends."""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

WIND_DOWN_SECONDS = 20


@contextmanager
def kept(pid: int) -> Iterator[None]:
    """After `kill -9` the sensor would go on spending, so a second process waits for our end."""
    dagster = psutil.Process(pid)
    argv = [sys.executable, "-P", "-m", __name__, str(pid)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True):
        try:
            yield
        finally:
            _end(dagster)


def _end(dagster: psutil.Process) -> None:
    """Dagster would leave its runs, and their agents, to finish in the background."""
    processes = [dagster]
    with suppress(psutil.Error):
        processes += dagster.children(recursive=True)
    for ending in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(ending)
        _, processes = psutil.wait_procs(processes, timeout=WIND_DOWN_SECONDS)


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):
        watched = psutil.Process(int(sys.argv[1]))
        sys.stdin.read()
        _end(watched)
