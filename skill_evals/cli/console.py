"""What a command says and asks around its work: warnings, consent to spend, and progress.

It imports the runner, so a command imports it only once it is invoked.
"""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skill_evals.cases.folders import real
from skill_evals.cases.model import Suite
from skill_evals.cases.skills import skill_file
from skill_evals.errors import InputError
from skill_evals.patterns import lazy
from skill_evals.planning.outlook import Outlook
from skill_evals.planning.suites import load_suites
from skill_evals.reports import plans
from skill_evals.reports.runs import progress_line, why_lost
from skill_evals.reports.suites import problem_lines
from skill_evals.reports.text import dollars, one_line, printable
from skill_evals.runner.bench import Bench
from skill_evals.runner.selection import Selection
from skill_evals.settings import Project
from skill_evals.trials.tally import Tally
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.history import Recorded

if TYPE_CHECKING:
    from skill_evals.features.experiment import Forecast

LARGE_TRIALS = 100
LARGE_COST = 10.0
# In a log, a line is worth printing when it has changed, and now and then to show life.
LOG_SECONDS = 2.0
QUIET_SECONDS = 30.0
_OURS = lazy(r"skill-evals[.-].*\w")


def show_problems(selection: Selection) -> None:
    for line in problem_lines(selection.suites):
        click.echo(line, err=True)
    if bare := [suite.skill.name for suite in selection.suites if not suite.cases]:
        names = one_line(", ".join(bare), 400)
        click.echo(f"warning: no eval cases were found for {names}", err=True)
    for skill in (one for one in selection.unevaluated if one.lost):
        click.echo(f"warning: {one_line(skill.skill)}: {why_lost(skill)}", err=True)
    for line in selection.version_lines:
        click.echo(one_line(line, 400), err=True)


def warn_if_idle_passes(bench: Bench, selection: Selection, outlooks: Sequence[Outlook]) -> None:
    if all(outlook.is_done for outlook in outlooks):
        return
    from skill_evals.runner.rehearsal import IDLE_HINT, warn_of_idle_passes

    def warn(skill: str, case: str) -> None:
        place = one_line(f"{skill}, case {case}")
        click.echo(f"warning: {place}: doing nothing passes it\n  {IDLE_HINT}", err=True)

    warn_of_idle_passes(bench, selection, outlooks, warn)


def warn_if_stale(project: Project, results: Sequence[Recorded]) -> None:
    """Else the last verdict is taken for that of the files as they are now."""
    from skill_evals.features.review.inspection import staleness_lines

    for line in staleness_lines(project, results):
        click.echo(line, err=True)


def agree(bench: Bench, outlooks: Sequence[Outlook], *, yes: bool) -> bool:
    """Whether a person has accepted the plan. Exits if they turn it down."""
    waiting = [outlook for outlook in outlooks if outlook.at_most or not outlook.is_done]
    if waiting:
        click.echo("\n".join(plans.plan_lines(waiting, bench.payers(waiting))) + "\n", err=True)
    most = plans.at_most(waiting)
    trials = sum(outlook.count("run") for outlook in most)
    return accepted(trials, sum(outlook.cost for outlook in most), yes=yes)


def agree_to_experiment(bench: Bench, forecast: "Forecast", *, yes: bool) -> None:
    """Where nobody has accepted the plan and no cap is set, the default cap applies."""
    from skill_evals.features.experiment import forecast_lines

    click.echo("\n".join(forecast_lines(forecast)) + "\n", err=True)
    if not accepted(forecast.trials, forecast.cost, yes=yes):
        bench.ledger.cap_by_default()


def accepted(trials: int, cost: float, *, yes: bool) -> bool:
    """Asks only at a terminal, and only about a large plan. Exits if it is turned down."""
    if yes:
        return True
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    if trials > LARGE_TRIALS or cost > LARGE_COST:
        if not click.confirm("Go ahead?", err=True):
            raise click.exceptions.Exit(130)
        return True
    return False


def prepare_output(path: Path, project: Project, suites: Sequence[Suite] | None = None) -> None:
    """Makes the folder of an output file. Refuses one in a skill, which would be installed with it.

    Without `suites`, the skill around the path is looked for.
    """
    place = real(path)
    if suites is None:
        around = [folder for folder in (place, *place.parents) if skill_file(folder)][:1]
        suites = load_suites(around, project) if around else []
    subjects = (suite.skill for suite in suites)
    # Of a folder that is no plugin, only the skills are installed.
    installed = (one.members if one.is_several and not one.plugin else [one] for one in subjects)
    for folder in (skill.path for skills in installed for skill in skills):
        inside = place.is_relative_to(folder) and not place.is_relative_to(project.state)
        if inside and not any(map(_OURS.fullmatch, place.relative_to(folder).parts)):
            raise InputError(
                f"{path} would become part of the skill in {folder}",
                f"write it elsewhere, or call it skill-evals-{path.name}",
            )
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def asking(project: Project) -> Iterator[Bench]:
    """Afterwards, says what the questions cost and why any went unanswered."""
    with Bench(project) as bench, progress(bench.tally):
        yield bench
    for note in bench.tally.notes:
        click.echo(f"note: {one_line(note, 1000)}", err=True)
    if calls := bench.tally.judge_calls:
        click.echo(f"{counted(calls, 'question')} asked ({dollars(bench.tally.cost)})", err=True)


class _Say(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        self._say(printable(record.getMessage()))


@contextmanager
def progress(tally: Tally) -> Iterator[None]:
    """Shows live progress and the log on standard error."""
    live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    ended = threading.Event()

    def say(text: str, *, stays: bool = True) -> None:
        with suppress(OSError):  # the terminal may be gone
            if live:
                line = text if stays else _within_one_row(text)
                click.echo(f"\r\x1b[K{line}", err=True, nl=stays, color=True)
            else:
                click.echo(text, err=True)

    def follow() -> None:
        shown, shown_at = -1, time.monotonic()
        while not ended.wait(0.25 if live else LOG_SECONDS):
            due = tally.done != shown or time.monotonic() - shown_at > QUIET_SECONDS
            if tally.total and (live or due):
                shown, shown_at = tally.done, time.monotonic()
                say(progress_line(tally), stays=False)

    logger, handler = logging.getLogger("skill_evals"), _Say(say)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        with signals_as_interrupts():
            yield
    finally:
        ended.set()
        follower.join()
        logger.removeHandler(handler)
        if live:
            say("", stays=False)


def _within_one_row(text: str) -> str:
    """A line that wraps cannot be written over."""
    columns = os.get_terminal_size(sys.stderr.fileno()).columns
    return text[: columns - 1] if columns else text


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """`kill` and a closed terminal end the command as Ctrl-C does. `nohup` is respected."""
    endings = [s for s in (signal.SIGHUP, signal.SIGTERM) if signal.getsignal(s) == signal.SIG_DFL]
    for ending in endings:
        signal.signal(ending, signal.default_int_handler)
    try:
        yield
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)
