"""Whether `--runs auto` may settle an inconclusive verdict, and the price of its next round."""

from statistics import fmean
from typing import Literal

from skill_evals.benchmark import scores, stopping
from skill_evals.benchmark.evaluation import Evaluation
from skill_evals.records import ARMS, Record
from skill_evals.settings import DEFAULT_MAX_RUNS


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


def _next_round(evaluation: Evaluation) -> int | None:
    measurement = evaluation.measurement
    max_runs, arms = measurement.max_runs or DEFAULT_MAX_RUNS, scores.paired_scores(measurement)
    for runs in stopping.rounds(max_runs):
        if runs > measurement.runs:
            return runs
        ours, theirs = ([case[:runs] for case in arm] for arm in arms)
        if stopping.look(ours, theirs, max_runs).stop:
            break
    return None
