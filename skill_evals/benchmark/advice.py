"""How many repeats are likely to settle an inconclusive verdict, and at what price."""

from statistics import fmean

from skill_evals.benchmark import scores
from skill_evals.benchmark.evaluation import Evaluation
from skill_evals.benchmark.statistics import difference, verdict_of
from skill_evals.records import ARMS, Record

RUNS_TO_TRY = (3, 5, 8, 10, 15, 20, 30, 50, 100)
# Wider than the verdict's own interval, since the next trials will not be just like these.
_CAUTION = 0.99


class Advice(Record, frozen=True):
    """`trials` and `cost` are on top of what is stored. `cost` is the agent's, without judging."""

    runs: int
    trials: int
    cost: float | None
    judge_calls: int = 0


def to_settle(evaluation: Evaluation) -> Advice | None:
    """None unless the verdict is inconclusive and a hundred repeats or fewer look enough."""
    if evaluation.verdict != "inconclusive":
        return None
    measurement = evaluation.measurement
    paired = scores.paired_tasks(measurement)
    ours, theirs = ([scores.case_scores(case, arm) for case in paired] for arm in ARMS)
    for runs in RUNS_TO_TRY:
        expected = verdict_of(difference(ours, theirs, _CAUTION, runs))
        if runs > measurement.runs and expected != "inconclusive":
            break
    else:
        return None
    groups = [trials for case in measurement.cases for arm in ARMS if (trials := case.arm(arm))]
    more = [max(0, runs - len(trials)) for trials in groups]
    # A trigger that is stopped early may report no cost; the mean of the rest stands in.
    costs = [scores.known(trial.cost for trial in trials) for trials in groups]
    every = [cost for group in costs for cost in group]
    cost = sum(n * fmean(c or every) for n, c in zip(more, costs, strict=True)) if every else None
    judged = [max(sum(bool(g.judge) for g in t.grades) for t in trials) for trials in groups]
    return Advice(runs, sum(more), cost, sum(n * j for n, j in zip(more, judged, strict=True)))
