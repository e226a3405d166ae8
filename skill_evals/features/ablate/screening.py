"""A cheap look at whether one variant does worse than another. It points, and proves nothing."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean

from skill_evals.features.ablate.evidence import LEAK, Ask, Evidence, Variant
from skill_evals.verdicts.permutation import Pair, chance_of_overall_fall

# By task, the checks that fell.
Falls = dict[str, tuple[str, ...]]

# A fall in one check's pass rate that is worth more repeats of its task.
NOTABLE = 0.4
# A fall is clear once chance makes it this seldom. Four passes against four failures just do.
CLEAR, CLEAR_OVERALL = 0.008, 0.025
MOST_RUNS = 12
# Of one variant, in following a fall that is spread thinly over the tasks.
MOST_TRIALS = 24


def repeats(trials: float, tasks: Collection[str], least: int = 1) -> int:
    return max(least, math.ceil(trials / len(tasks)))


def falls(
    evidence: Evidence,
    before: Variant,
    after: Variant,
    tasks: Sequence[str],
    runs: int,
    margin: float = math.inf,
    clear: float = CLEAR,
) -> Falls:
    """Repeats are doubled only where a fall shows, until it is clear or has gone. Each check is
    watched by itself, since the score hides a fall in one of many, and one that a rise offsets.
    With a `margin`, a fall of that much in the suite's score is followed too."""
    scored = [task for task in tasks if task in evidence.scored]
    following = tuple(tasks)
    while True:
        evidence.gather(Ask(before, following, runs), Ask(after, following, runs))
        if leaking := leaks(evidence, before, after, tasks):
            return leaking
        pairs = {
            (task, check): (
                evidence.passes(before, task, [check]),
                evidence.passes(after, task, [check]),
            )
            for task in tasks
            for check in evidence.checks[task]
        }
        fallen = [place for place, pair in pairs.items() if _fall(pair) >= NOTABLE]
        found = {t: tuple(check for task, check in fallen if task == t) for t, _ in fallen}
        if any(chance_of_overall_fall([pairs[place]]) <= clear for place in fallen):
            return found
        lower = bool(scored) and evidence.lead(before, after, scored) > margin
        at_most = runs >= 2 and runs * len(scored) >= MOST_TRIALS
        if lower:
            scores = [(evidence.scores(before, t), evidence.scores(after, t)) for t in scored]
            if at_most or chance_of_overall_fall(scores) <= CLEAR_OVERALL:
                return {task: evidence.checks[task][:-1] for task in scored}
        following = tuple(task for task in tasks if task in found or (lower and task in scored))
        if not following or (runs >= MOST_RUNS and not lower):
            return found
        runs = 2 * runs if lower else min(2 * runs, MOST_RUNS)


def leaks(evidence: Evidence, before: Variant, after: Variant, tasks: Sequence[str]) -> Falls:
    """One leak more is too many, whatever chance may say."""
    pairs = {
        t: (evidence.passes(before, t, [LEAK]), evidence.passes(after, t, [LEAK])) for t in tasks
    }
    return {task: (LEAK,) for task, pair in pairs.items() if all(pair) and _fall(pair) > 0}


def _fall(pair: Pair) -> float:
    return round(fmean(pair[0]) - fmean(pair[1]), 9)
