"""What the benchmarks of speed share: a clean environment, a timed command and a table."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import click
import psutil

from benchmarks import stopwatch
from skill_evals_tests.scripted import ScriptedModel

SKILL_EVALS = Path(sys.executable).with_name("skill-evals")
# Its exit statuses where the gate passed, failed, or lacks evidence.
MEASURED = (0, 1, 4)
MEGABYTE = 10**6


@dataclass(frozen=True)
class Cost:
    seconds: float
    # Of the whole machine, less this process. A process tree's own count would favour us: it
    # leaves out agents that end together with their sandbox.
    cpu_seconds: float
    # The peak of the largest process.
    megabytes: float


def clean_environment(folder: Path, model: ScriptedModel) -> dict[str, str]:
    """Nothing of the operator's. Programs in `folder`/programs come first on PATH."""
    (folder / "home").mkdir(parents=True, exist_ok=True)
    path = f"{folder / 'programs'}{os.pathsep}{os.defpath}"
    return model.env() | {"HOME": str(folder / "home"), "PATH": path, "LANG": "C.UTF-8"}


def timed(
    argv: Sequence[object], cwd: Path, env: dict[str, str], statuses: Collection[int] = (0,)
) -> tuple[Cost, str]:
    """What a command cost, and what it printed. Any other exit status ends the benchmark."""
    words = list(map(str, argv))
    with tempfile.NamedTemporaryFile("r") as figures:
        busy = _busy_seconds()
        done = subprocess.run(
            [sys.executable, "-IS", stopwatch.__file__, figures.name, *words],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        cpu_seconds = _busy_seconds() - busy
        said = f"{done.stdout[-2000:]}{done.stderr[-2000:]}"
        require(done.returncode in statuses, f"{' '.join(words)} exited {done.returncode}\n{said}")
        seconds, peak_bytes = map(float, figures.read().split())
    return Cost(seconds, cpu_seconds, peak_bytes / MEGABYTE), done.stdout


def median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


def require(holds: object, otherwise: str) -> None:
    """A tool that did not do the work must not look fast."""
    if not holds:
        raise click.ClickException(otherwise)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def print_machine() -> None:
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


def _busy_seconds() -> float:
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - time.process_time()
