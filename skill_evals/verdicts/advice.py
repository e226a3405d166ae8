"""Where more trials would tell more: the next round of `--runs auto`, or a new control."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

from msgspec.structs import replace

from skill_evals.records import ARMS, Record
from skill_evals.settings import DEFAULT_MAX_RUNS
from skill_evals.verdicts import scores, stopping
from skill_evals.verdicts.evaluation import Evaluation, look
from skill_evals.verdicts.history import Mark
from skill_evals.verdicts.statistics import CONFIDENCE, difference

_SEVERAL_VERSIONS = 3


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
    tried = {mark.version for mark in marks() if mark.sample == measurement.sample}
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
