"""One pytest run's settings and spending, across its tests and its worker processes."""

import os
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from skill_evals.api import carry_out
from skill_evals.cases.model import Skill
from skill_evals.errors import InputError, UserError
from skill_evals.reports.runs import closing_line
from skill_evals.reports.suites import problem_lines
from skill_evals.reports.text import printable
from skill_evals.runner.bench import Bench
from skill_evals.runner.outcome import Run, run_of
from skill_evals.runner.selection import select
from skill_evals.settings import Project, open_project
from skill_evals.trials.tally import Tally


class Account:
    def __init__(self, config: pytest.Config) -> None:
        self.root = config.rootpath
        self._flags: dict[str, Any] = {
            name: config.getoption(f"skill_evals_{name}")
            for name in ("runs", "max_cost", "max_trials")
        }
        self.baseline: str | None = config.getoption("skill_evals_baseline")
        self._target: str | None = config.getoption("skill_evals_target")
        self._ledger = f"pytest-{os.environ.get('PYTEST_XDIST_TESTRUNUID') or uuid.uuid4().hex}"
        self._tallies: list[Tally] = []

    def project(self, path: Path, target: str | None = None) -> Project:
        target = target or self._target
        return open_project(path).overridden(targets=(target,) if target else (), **self._flags)

    @contextmanager
    def bench(self, path: Path, target: str | None = None) -> Iterator[Bench]:
        """A new one each time, since a test may have changed the provider's variables."""
        with Bench(self.project(path, target), self._ledger) as bench:
            bench.ledger.cap_by_default()
            self._tallies.append(bench.tally)
            yield bench

    def summary(self) -> str:
        """Empty where this process measured nothing."""
        runs = [run_of(tally, ()) for tally in self._tallies if tally.total]
        if not runs:
            return ""
        counts = ("ran", "reused", "errors", "skipped", "judge_calls")
        totals = {
            name: sum(getattr(run, name) for run in runs)
            for name in (*counts, "cost", "estimated_cost")
        }
        return closing_line(replace(runs[0], saved=0.0, **totals))


@contextmanager
def failing_plainly() -> Iterator[None]:
    """A fault that the user can fix fails the test with its message, and no traceback."""
    try:
        yield
    except UserError as error:
        raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None


def evaluate_one(
    bench: Bench, skill: Skill, globs: Sequence[str] = (), baseline: str | None = None
) -> Run:
    """On the first target. Other skills that its folder may hold are not run."""
    selection = select(bench, [skill.path], globs, baseline=baseline)
    wanted = (skill.name, bench.targets.names[0])
    selection.drafts = [d for d in selection.drafts if (d.plan.skill, d.plan.target) == wanted]
    selection.suites = [suite for suite in selection.suites if suite.skill.name == skill.name]
    problems = "\n".join(problem_lines(selection.suites))
    if not selection.drafts:
        raise InputError(problems or f"{skill.name} has no such case")
    if problems:
        warnings.warn(problems, stacklevel=1)
    return carry_out(bench, selection, attended=False)
