"""When `--runs auto` stops adding repeats. docs/evidence.md has the error rates that it gives."""

import math
from statistics import NormalDist
from typing import Literal

from skill_evals.records import Record
from skill_evals.settings import DEFAULT_MAX_RUNS, DEFAULT_RUNS
from skill_evals.verdicts.statistics import (
    NEGLIGIBLE,
    ByCase,
    Interval,
    difference,
    standard_error,
    verdict_of,
)

# `cut_short` is for a round that called for another, which a cap then kept from running.
Stop = Literal["settled", "hopeless", "max_runs", "cut_short"]

_ROUNDS = (DEFAULT_RUNS, 4, 6, 8, 11, 15, DEFAULT_MAX_RUNS, 30, 50)
# The alpha spent at each look. Together they use under 5%, which leaves a little for the plain
# run that most users have looked at first.
_ALPHA = 0.008
_WORTH_GOING_ON = 1 / 3


class Look(Record, frozen=True):
    """`lift` holds at 95% over all the rounds. `stop` is None where another round is due."""

    lift: Interval
    stop: Stop | None


def rounds(max_runs: int = DEFAULT_MAX_RUNS) -> tuple[int, ...]:
    """How many repeats there are in all at the end of each round."""
    return (*(runs for runs in _ROUNDS if runs < max_runs), max_runs)


def confidence_at(runs: int) -> float:
    """It does not depend on `max_runs`, so raising that adds looks and changes no earlier one."""
    return 1 - _ALPHA * min(1, DEFAULT_MAX_RUNS / runs) ** 2


def look(ours: ByCase, theirs: ByCase, max_runs: int = DEFAULT_MAX_RUNS) -> Look:
    """At the scores of a whole round. Valid only if the rounds are looked at in order, and the
    first look that stops is the answer."""
    runs = max(map(len, ours))
    lift = difference(ours, theirs, confidence_at(runs))
    if verdict_of(lift) != "inconclusive":
        return Look(lift, "settled")
    if runs >= max_runs:
        return Look(lift, "max_runs")
    hopeless = _chance_of_settling(ours, theirs, lift.estimate, max_runs) < _WORTH_GOING_ON
    return Look(lift, "hopeless" if hopeless else None)


def _chance_of_settling(ours: ByCase, theirs: ByCase, estimate: float, max_runs: int) -> float:
    """At the last round, for a true lift that is as uncertain as the trials so far leave it."""
    to_come = 1 - max(map(len, ours)) / max_runs
    final = NormalDist(estimate, standard_error(ours, theirs) * math.sqrt(to_come))
    margin = NormalDist().inv_cdf((1 + confidence_at(max_runs)) / 2)
    margin *= standard_error(ours, theirs, max_runs)
    no_effect = min(max(NEGLIGIBLE - margin, 0), margin)

    def within(bound: float) -> float:
        return final.cdf(bound) - final.cdf(-bound)

    return 1 - within(margin) + within(no_effect)
