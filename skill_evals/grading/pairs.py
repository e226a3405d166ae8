"""Asks the judge which of two trials it prefers: blind, and in both orders."""

from collections.abc import Sequence
from typing import Literal

from skill_evals.grading.base import Evidence, JudgedCheck
from skill_evals.grading.checks.prefer import BETTER
from skill_evals.grading.judge import Judge
from skill_evals.records import Record

Pick = Literal["ours", "theirs", "neither"]

ORDERS = 2


class Judgement(Record, frozen=True):
    """`picks` has one for each order. Without any, `evidence` says why."""

    picks: tuple[Pick, ...]
    evidence: str
    # The judge refused or could not tell. That is stored, and it is not asked again.
    refused: bool = False
    # Those that answered as the judge.
    models: tuple[str, ...] = ()


def outcome_of(picks: Sequence[Pick]) -> Literal["win", "tie", "loss"]:
    """For ours. Where the orders disagree, it is a tie."""
    return "win" if {*picks} == {"ours"} else "loss" if {*picks} == {"theirs"} else "tie"


def compare(
    judge: Judge,
    check: JudgedCheck,
    ours: Evidence,
    theirs: Evidence,
    prompts: Sequence[str],
    latest: str,
) -> Judgement:
    """`latest` is as for `Judge.grade`. Raises HaltedError, and what was answered is kept."""
    picks: list[Pick] = []
    reasons: list[str] = []
    models: tuple[str, ...] = ()
    for our_place, first, second in (("A", ours, theirs), ("B", theirs, ours)):
        found = judge.compare(check, first, second, prompts, latest=latest)
        models += (found.model,) if found.model and found.model not in models else ()
        if found.passed is None:
            return Judgement((), found.evidence, found.refused, models)
        chosen = found.details[BETTER]
        picks.append(
            "ours" if chosen == our_place else "neither" if chosen == "neither" else "theirs"
        )
        reasons.append(f"with the subject as {our_place}, it chose {chosen}: {found.evidence}")
    return Judgement(tuple(picks), "\n".join(reasons), models=models)
