"""A skill's scores, cost and size across its versions and models."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from skill_evals.reports import terminal_text as text
from skill_evals.reports.as_json import evaluation_json
from skill_evals.reports.terminal_notes import GATES
from skill_evals.reports.terminal_text import columns, one_line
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


def milestones(results: Sequence[Recorded]) -> list[Recorded]:
    """One result for each stretch of one set-up in one sample: its last, and if possible its
    last with every case and trial. A set-up that is returned to starts a new stretch."""

    def stretch(recorded: Recorded) -> tuple[str, ...]:
        found = recorded.evaluation.measurement
        setup = found.setup or found.version
        return found.skill, found.target, setup, found.sample, found.harness_version

    def wholeness(recorded: Recorded) -> tuple[bool, bool]:
        return (
            recorded.evaluation.verdict != "incomplete",
            not recorded.evaluation.measurement.partial,
        )

    return [max(reversed(list(same)), key=wholeness) for _, same in groupby(results, stretch)]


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


def size(count: int) -> str:
    if count < 1000:
        return f"{count} B"
    return f"{count / 1e3:.1f} kB" if count < 1e6 else f"{count / 1e6:,.1f} MB"


def _cells(recorded: Recorded) -> Iterator[str]:
    found = recorded.evaluation
    measurement, ours = found.measurement, found.with_skill
    yield f"{recorded.at:%Y-%m-%d %H:%M}"
    yield measurement.version[:8]
    yield (measurement.commit or "-")[:8]
    yield one_line(", ".join(models(measurement)) or text.UNKNOWN, 40)
    yield (found.verdict or "-") + (" (some cases)" if measurement.partial else "")
    for score in (ours.score, found.without_skill.score):
        yield "-" if score is None else text.percent(score)
    yield text.points(found.lift.estimate) if found.lift else "-"
    yield text.percent(found.triggers.accuracy) if found.triggers else "-"
    yield "-" if ours.score is None else text.dollars(ours.cost)
    yield "-" if ours.score is None else text.whole(ours.tokens)
    yield size(measurement.skill_bytes)
    yield GATES[found.exit_status]
