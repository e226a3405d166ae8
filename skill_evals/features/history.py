"""The recorded results of the skills and targets that a command names."""

from collections.abc import Sequence
from pathlib import Path

from skill_evals.cases.folders import exists
from skill_evals.documents import suggest
from skill_evals.errors import InputError
from skill_evals.harnesses.target_filter import asked_targets, is_among
from skill_evals.planning.suites import load_suites
from skill_evals.settings import Project
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals.verdicts.history import Recorded


def past_results(project: Project, skills: Sequence[str], targets: Sequence[str]) -> list[Recorded]:
    """`skills` are names, which need not exist any more, or paths. None means all."""
    store = Store(project.state)
    names = dict.fromkeys(name for skill in skills for name in _names(project, store, skill))
    found = [r for name in names or [None] for r in history.history(store, name)]
    asked = asked_targets(targets)
    return [recorded for recorded in found if is_among(recorded.evaluation.target, asked)]


def _names(project: Project, store: Store, given: str) -> list[str]:
    if history.names(store, given):
        return [given]
    if exists(given):
        return [suite.skill.name for suite in load_suites([Path(given)], project)]
    known = {recorded.evaluation.skill for recorded in history.history(store)}
    raise InputError(f'"{given}" is neither a path nor a skill with results', suggest(given, known))
