"""Patterns across a suite that are worth an author's look. None changes a verdict."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Literal

from skill_evals.records import ARMS, Arm, Record
from skill_evals.verdicts import scores
from skill_evals.verdicts.measurement import CaseResult, Measurement

Pattern = Literal["always_passes", "always_fails", "only_with", "only_without", "flips"]

FAR_OUT = 3.0
# Start-up alone can triple a very short trial.
_LEAST_EXCESS = {"seconds": 10.0, "tokens": 1000.0}


class CheckPattern(Record, frozen=True):
    case: str
    check: str
    text: str
    pattern: Pattern


class Outlier(Record, frozen=True):
    """`usual` is the median of the other repeats of that case and arm."""

    case: str
    arm: Arm
    trial: str | None
    quantity: Literal["seconds", "tokens"]
    value: float
    usual: float


def check_patterns(measurement: Measurement) -> list[CheckPattern]:
    """The pattern of each scored check that was decided in both arms."""
    return [found for case in scores.scored_tasks(measurement) for found in _patterns(case)]


def outliers(measurement: Measurement) -> list[Outlier]:
    """Task trials that took three times the usual time or tokens, given three repeats or more."""
    return [
        found
        for case in measurement.cases
        if case.kind == "task"
        for arm in ARMS
        for quantity in ("seconds", "tokens")
        for found in _outliers(case, arm, quantity)
    ]


def _patterns(case: CaseResult) -> Iterator[CheckPattern]:
    seen: dict[tuple[str, Arm], set[bool]] = defaultdict(set)
    texts = {}
    for trial in case.trials:
        for grade in trial.grades:
            if scores.is_scored(grade) and grade.passed is not None:
                seen[grade.check, trial.arm].add(grade.passed)
                texts[grade.check] = grade.text
    for check, text in texts.items():
        ours, theirs = (seen[check, arm] for arm in ARMS)
        if ours and theirs:
            yield CheckPattern(case.id, check, text, _pattern(ours, theirs))


def _pattern(ours: set[bool], theirs: set[bool]) -> Pattern:
    if len(ours) > 1 or len(theirs) > 1:
        return "flips"
    if ours == theirs:
        return "always_passes" if True in ours else "always_fails"
    return "only_with" if True in ours else "only_without"


def _outliers(
    case: CaseResult, arm: Arm, quantity: Literal["seconds", "tokens"]
) -> Iterator[Outlier]:
    found = [
        (t.id, t.seconds if quantity == "seconds" else t.tokens.total if t.tokens else None)
        for t in case.arm(arm)
        if t.status == "done"
    ]
    values = sorted(scores.known(value for _, value in found))
    if len(values) < 3:
        return
    # Leaving out any one value above the middle gives the same median.
    usual = median(values[:-1])
    for trial, value in found:
        if value and value >= max(FAR_OUT * usual, usual + _LEAST_EXCESS[quantity]):
            yield Outlier(case.id, arm, trial, quantity, value, usual)
