"""Evaluates one skill on one target, as `skill-evals run` does."""

import warnings
from collections.abc import Sequence

from skill_evals.api import carry_out
from skill_evals.cases.model import Skill
from skill_evals.errors import InputError
from skill_evals.reports.suites import problem_lines
from skill_evals.runner.bench import Bench
from skill_evals.runner.outcome import Run
from skill_evals.runner.selection import select


def evaluate_one(
    bench: Bench, skill: Skill, globs: Sequence[str] = (), baseline: str | None = None
) -> Run:
    """On the first target. Other skills that its folder may hold are not run."""
    selection = select(bench, [skill.folder], globs, baseline=baseline)
    wanted = (skill.name, bench.targets.names[0])
    selection.drafts = [d for d in selection.drafts if (d.plan.skill, d.plan.target) == wanted]
    selection.suites = [suite for suite in selection.suites if suite.skill.name == skill.name]
    problems = "\n".join(problem_lines(selection.suites))
    if not selection.drafts:
        raise InputError(problems or f"{skill.name} has no such case")
    if problems:
        warnings.warn(problems, stacklevel=1)
    return carry_out(bench, selection, attended=False)
