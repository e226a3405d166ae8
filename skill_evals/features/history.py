"""`history`: a skill's scores, cost and size across its versions and models."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from skill_evals.cases.folders import exists
from skill_evals.documents import suggest
from skill_evals.errors import InputError
from skill_evals.harnesses.registry import asked_targets, is_among
from skill_evals.planning.suites import load_suites
from skill_evals.reports import text
from skill_evals.reports.as_json import evaluation_json
from skill_evals.reports.notes import GATES
from skill_evals.reports.text import columns, one_line
from skill_evals.settings import Project
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals.verdicts.evaluation import models
from skill_evals.verdicts.history import Recorded

_HEADER = ("when (UTC)", "version", "commit", "model", "verdict", "with", "without", "lift")
_MORE = ("triggers", "cost", "tokens", "size", "gate")
_KEYS = (
    "skill",
    "target",
    "version",
    "commit",
    "harness_version",
    "effort",
    "models",
    "runs",
    "partial",
)
_FIGURES = ("verdict", "score", "lift", "triggers", "cost", "tokens", "seconds", "gate")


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


def milestones(results: Sequence[Recorded]) -> list[Recorded]:
    """One result for each stretch of one set-up in one sample: its last, and if possible its
    last with every case and trial. A set-up that is returned to starts a new stretch."""

    def wholeness(recorded: Recorded) -> tuple[bool, bool]:
        return (
            recorded.evaluation.verdict != "incomplete",
            not recorded.evaluation.measurement.partial,
        )

    return [
        max(reversed(list(same)), key=wholeness) for _, same in groupby(results, history.stretch)
    ]


def history_text(results: Sequence[Recorded]) -> str:
    blocks = []
    for name, same in groupby(results, lambda r: f"{r.evaluation.skill} on {r.evaluation.target}"):
        lines = columns([(*_HEADER, *_MORE), *(list(_cells(r)) for r in same)], right=range(5, 12))
        blocks.append("\n".join([one_line(name), *(f"  {line}" for line in lines)]))
    return "\n\n".join([*blocks, "cost and tokens are the mean for a task's trial with the skill"])


def history_json(results: Sequence[Recorded]) -> dict[str, Any]:
    def entry(recorded: Recorded) -> dict[str, Any]:
        whole = evaluation_json(recorded.evaluation)
        return {
            "at": recorded.at.isoformat(),
            **{key: whole[key] for key in (*_KEYS, *_FIGURES)},
            "skill_bytes": recorded.evaluation.measurement.skill_bytes,
        }

    return {"results": [entry(recorded) for recorded in results]}


def _cells(recorded: Recorded) -> Iterator[str]:
    found = recorded.evaluation
    measurement, ours = found.measurement, found.with_skill
    yield f"{recorded.at:%Y-%m-%d %H:%M}"
    yield measurement.version[:8]
    yield (measurement.commit or "-")[:8]
    yield one_line(", ".join(models(measurement)) or text.UNKNOWN, 40)
    yield (found.verdict or "-") + (" (some cases)" if measurement.partial else "")
    for score in (ours.score, found.without_skill.score):
        yield text.percent(score, "-")
    yield text.points(found.lift.estimate) if found.lift else "-"
    yield text.percent(found.triggers.accuracy) if found.triggers else "-"
    yield "-" if ours.score is None else text.dollars(ours.cost)
    yield "-" if ours.score is None else text.whole(ours.tokens)
    yield text.size(measurement.skill_bytes)
    yield GATES[found.exit_status]
