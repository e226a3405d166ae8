"""Advice beside a verdict: whether more repeats would settle it, check patterns and outliers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, median
from typing import Literal

from msgspec.structs import replace

from skill_evals.records import ARMS, Arm, Record
from skill_evals.settings import DEFAULT_MAX_RUNS
from skill_evals.verdicts import scores, stopping
from skill_evals.verdicts.evaluation import Evaluation, look
from skill_evals.verdicts.history import Mark
from skill_evals.verdicts.measurement import CaseResult, Measurement
from skill_evals.verdicts.statistics import CONFIDENCE, difference

_SEVERAL_VERSIONS = 3

Pattern = Literal["always_passes", "always_fails", "only_with", "only_without", "flips"]

OUTLIER_FACTOR = 3.0
# Start-up alone can triple a very short trial.
_LEAST_EXCESS = {"seconds": 10.0, "tokens": 1000.0}


class Advice(Record, frozen=True):
    """The figures are for the next round, on top of this result's trials. `cost` is the agent's,
    without judging."""

    runs: Literal["auto"]
    trials: int
    cost: float | None
    judge_calls: int = 0


def to_settle(evaluation: Evaluation) -> Advice | None:
    """None unless the verdict is inconclusive, and `--runs auto` would run more trials."""
    if evaluation.verdict != "inconclusive" or (runs := _next_round(evaluation)) is None:
        return None
    paired = scores.paired_tasks(evaluation.measurement)
    groups = [case.arm(arm) for case in paired for arm in ARMS]
    more = runs - evaluation.measurement.runs
    # A trial that timed out may report no cost; the mean of the rest stands in.
    costs = [scores.known(trial.cost for trial in trials) for trials in groups]
    every = [cost for group in costs for cost in group]
    cost = more * sum(fmean(group or every) for group in costs) if every else None
    judged = sum(max(sum(bool(g.judge) for g in t.grades) for t in trials) for trials in groups)
    return Advice("auto", more * len(groups), cost, more * judged)


def with_overfitting_note(found: Evaluation, marks: Callable[[], Sequence[Mark]]) -> Evaluation:
    """Repeated edits can overfit one control sample. A pass says so unless its lift holds with
    a Bonferroni correction for all the versions that were tried."""
    measurement = found.measurement
    if found.comparison or not (found.gate.passed and found.verdict == "helps"):
        return found
    sample = measurement.rest or measurement.sample
    tried = {mark.version for mark in marks() if (mark.rest or mark.sample) == sample}
    others = len(tried - {measurement.version})
    corrected = 1 - (1 - CONFIDENCE) / (others + 1)
    if (
        others < _SEVERAL_VERSIONS
        or difference(*scores.paired_scores(measurement), corrected).low > 0
    ):
        return found
    note = (
        f"{others} other versions were measured in this sample, and among so many a lift of this "
        "size may be chance; --fresh draws a new control"
    )
    return replace(found, measurement=replace(measurement, notes=(*measurement.notes, note)))


def _next_round(evaluation: Evaluation) -> int | None:
    measurement = evaluation.measurement
    max_runs = measurement.max_runs or DEFAULT_MAX_RUNS
    for runs in stopping.rounds(max_runs):
        if runs > measurement.runs:
            return runs
        if look(replace(measurement.first(runs), max_runs=max_runs)).stop:
            break
    return None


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
        if value and value >= max(OUTLIER_FACTOR * usual, usual + _LEAST_EXCESS[quantity]):
            yield Outlier(case.id, arm, trial, quantity, value, usual)
