"""`history`: a skill's scores, cost and size across its versions and models."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from skill_evals.cases.folders import exists, real
from skill_evals.cases.members import taken_as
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
from skill_evals.verdicts.measurement import Measurement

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


def measured_whole(store: Store) -> list[Measurement]:
    """The latest of each plugin or folder that was one subject, on each target."""
    found = filter(None, (store.get(name, Recorded) for name in history.latest_names(store)))
    return [one.evaluation.measurement for one in found if taken_as(one.evaluation.skill)]


def _names(project: Project, store: Store, given: str) -> list[str]:
    if history.names(store, given):
        return [given]
    if exists(given):
        place = real(Path(given))
        wholes = [
            one.skill
            for one in measured_whole(store)
            if real(project.root / one.path).is_relative_to(place)
        ]
        try:
            return [*(suite.skill.name for suite in load_suites([Path(given)], project)), *wholes]
        except InputError:
            if not wholes:  # a plugin need have no skills
                raise
            return wholes
    known = {recorded.evaluation.skill for recorded in history.history(store)}
    raise InputError(f'"{given}" is neither a path nor a skill with results', suggest(given, known))


def milestones(results: Sequence[Recorded]) -> list[Recorded]:
    """One result for each stretch of one set-up in one sample: its last, and if possible its
    last with every case and trial. A set-up that is returned to starts a new stretch."""
    return list(_milestones(reversed(results)))[::-1]


def latest_milestones(store: Store, skill: str, target: str, most: int) -> list[Recorded]:
    """The oldest first. Earlier results are not read."""
    return list(islice(_milestones(history.newest_first(store, skill, target)), most))[::-1]


def _milestones(newest_first: Iterable[Recorded]) -> Iterator[Recorded]:
    def wholeness(recorded: Recorded) -> tuple[bool, bool]:
        found = recorded.evaluation
        return found.verdict != "incomplete", not found.measurement.partial

    return (max(same, key=wholeness) for _, same in groupby(newest_first, history.stretch))


class Row(NamedTuple):
    """A result in words, for the terminal and the report."""

    when: str
    version: str
    commit: str
    model: str
    verdict: str
    with_skill: str
    without_skill: str
    lift: str
    triggers: str
    cost: str
    tokens: str
    size: str
    gate: str
    # The win rate of `prefer` checks, or empty.
    wins: str


def row(recorded: Recorded) -> Row:
    found = recorded.evaluation
    measurement, ours = found.measurement, found.with_skill
    rate = found.preference.rate if found.preference else None
    is_unmeasured = ours.score is None and ours.seconds is None
    return Row(
        when=f"{recorded.at:%Y-%m-%d %H:%M}",
        version=measurement.version[:8],
        commit=(measurement.commit or "-")[:8],
        model=one_line(", ".join(models(measurement)) or text.UNKNOWN, 40),
        verdict=(found.verdict or "-") + (" (some cases)" if measurement.partial else ""),
        with_skill=text.percent(ours.score, "-"),
        without_skill=text.percent(found.without_skill.score, "-"),
        lift=text.points(found.lift.estimate) if found.lift else "-",
        triggers=text.percent(found.triggers.accuracy) if found.triggers else "-",
        cost="-" if is_unmeasured else text.dollars(ours.cost),
        tokens="-" if is_unmeasured else text.whole(ours.tokens),
        size=text.size(measurement.skill_bytes),
        gate=GATES[found.exit_status],
        wins=text.percent(rate.estimate) if rate else "",
    )


def history_text(results: Sequence[Recorded]) -> str:
    header = ["when (UTC)", *(name.removesuffix("_skill") for name in Row._fields[1:])]
    blocks = []
    for name, same in groupby(results, lambda r: f"{r.evaluation.skill} on {r.evaluation.target}"):
        some = list(same)
        rows = list(map(row, some))
        table = [header, *rows] if any(r.wins for r in rows) else [r[:-1] for r in (header, *rows)]
        harnesses = [one_line(one.evaluation.measurement.harness_version, 40) for one in some]
        if len(set(harnesses)) > 1:
            table = [[*r, last] for r, last in zip(table, ["harness", *harnesses], strict=True)]
        lines = columns(table, right=range(5, 12))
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
