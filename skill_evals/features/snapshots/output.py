"""What has changed since a snapshot."""

from collections.abc import Iterator
from typing import Any

import msgspec

from skill_evals.features.snapshots.checking import Drift
from skill_evals.reports.terminal_notes import baseline_lines
from skill_evals.reports.terminal_text import interval, one_line

_STATES = {
    0: "no worse than its snapshot",
    1: "worse than its snapshot",
    3: "could not measure",
    4: "not enough evidence",
}


def drift_text(drift: Drift) -> str:
    state = "better than its snapshot" if drift.improved else _STATES[drift.gate.exit_status]
    headline = f"{one_line(f'{drift.skill} on {drift.target}')}    {state}"
    return "\n  ".join([headline, *_lines(drift)])


def drift_json(drift: Drift) -> dict[str, Any]:
    return {
        "skill": drift.skill,
        "target": drift.target,
        "passed": drift.gate.passed,
        "improved": drift.improved,
        "reasons": [reason.text for reason in drift.gate.reasons],
        "cases": msgspec.to_builtins(drift.comparison.cases if drift.comparison else ()),
        "change": msgspec.to_builtins(drift.comparison and drift.comparison.change),
        "loss_ruled_out": drift.comparison and drift.comparison.loss_ruled_out,
        "tokens_change": msgspec.to_builtins(drift.tokens),
        "time_change": msgspec.to_builtins(drift.seconds),
        "notes": list(drift.notes),
    }


def _lines(drift: Drift) -> Iterator[str]:
    yield from (f"- {one_line(reason.text, 400)}" for reason in drift.gate.reasons)
    yield from baseline_lines(drift.comparison) if drift.comparison else ()
    for name, change in (("tokens", drift.tokens), ("time", drift.seconds)):
        if change and not change.low <= 0 <= change.high:
            yield f"{name} {interval(change, '%')}"
    yield from (f"note: {one_line(note, 400)}" for note in drift.notes)
