"""Estimated triggers, labelled so that nobody takes them for a measurement."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from skill_evals.features.estimate import Estimate, Guess
from skill_evals.reports.terminal_text import case_name, columns, one_line
from skill_evals.verdicts.gate import counted

CAVEAT = "An estimate from names and descriptions: no agent ran. `skill-evals run` measures."


def estimate_lines(estimate: Estimate) -> Iterator[str]:
    found = estimate.triggers
    among = f" among {counted(len(estimate.siblings), 'sibling')}" if estimate.siblings else ""
    yield (
        f"{one_line(estimate.skill)}{among}, estimated by {one_line(estimate.judge)}: "
        f"recall {found.hits}/{found.hits + found.misses}, "
        f"precision {found.hits}/{found.hits + found.false_loads}"
    )
    odd = [guess for guess in estimate.guesses if guess.error or not estimate.is_right(guess)]
    lines = [*columns([_row(guess) for guess in odd]), *estimate.notes]
    yield from (f"  {line}" for line in lines)


def _row(guess: Guess) -> list[str]:
    if guess.error:
        return [f"! {case_name(guess.case, 32)}", f"no answer: {one_line(guess.error)}"]
    should = "should load" if guess.should_trigger else "should not load"
    return [
        f"{'~' if guess.known_issue else '✗'} {case_name(guess.case, 32)}",
        f"{should}; would load {one_line(guess.skill or 'no skill')}: {one_line(guess.reason)}",
    ]


def estimate_json(estimate: Estimate) -> dict[str, Any]:
    shares = ("precision", "recall", "accuracy")
    return {
        "skill": estimate.skill,
        "judge": estimate.judge,
        "siblings": list(estimate.siblings),
        **{f"estimated_{name}": getattr(estimate.triggers, name) for name in shares},
        "guesses": [asdict(guess) for guess in estimate.guesses],
        "notes": list(estimate.notes),
    }
