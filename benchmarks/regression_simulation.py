"""False alarms and power of the watch for regressions, where the truth is known.

python -m benchmarks.regression_simulation [RERUNS]
"""

import random
import sys
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from benchmarks.verdict_simulation import (
    Scorer,
    draw,
    measurement,
    mixed_rates,
    one_case_breaks,
    one_check,
    row,
    several_checks,
)
from skill_evals.features.watch.regression import classify, suspect

CASES = 5


def watch(
    rng: random.Random,
    before: Sequence[float],
    after: Sequence[float],
    runs: int,
    fleet: int,
    scorer: Scorer = one_check,
) -> tuple[bool, int]:
    """Whether one skill raises an alarm, and how many confirming trials that took."""
    accepted, new = (measurement(draw(rng, rates, runs, scorer)) for rates in (before, after))
    suspicion = suspect(accepted, new, fleet)
    if suspicion is None:
        return False, 0
    fresh = measurement(draw(rng, after, suspicion.runs, scorer))
    asked = replace(fresh, cases=tuple(c for c in fresh.cases if c.id in suspicion.cases))
    return classify(accepted, new, asked, fleet).status == "regressed", suspicion.trials


def false_alarms(
    fleet: int, runs: int, reruns: int, scorer: Scorer = one_check
) -> tuple[float, float]:
    """The share of reruns of an unchanged fleet with any alarm, and confirming trials a skill."""
    rng = random.Random(f"{fleet} {runs}")
    alarms, trials = 0, 0
    for _ in range(reruns):
        rates = (mixed_rates(rng, CASES) for _ in range(fleet))
        found = [watch(rng, same, same, runs, fleet, scorer) for same in rates]
        alarms += any(alarm for alarm, _ in found)
        trials += sum(spent for _, spent in found)
    return alarms / reruns, trials / reruns / fleet


def broken_case_caught(fleet: int, runs: int, draws: int) -> float:
    rng = random.Random(runs)
    truths = (one_case_breaks(mixed_rates(rng, CASES - 1)) for _ in range(draws))
    return fmean(watch(rng, before, after, runs, fleet)[0] for before, after in truths)


def fallen_suite_caught(fleet: int, runs: int, draws: int) -> float:
    rng = random.Random(runs)
    return fmean(watch(rng, [0.9] * CASES, [0.5] * CASES, runs, fleet)[0] for _ in range(draws))


def main(reruns: int) -> None:
    row("skills", "repeats", "false alarm", "4 checks", "trials", "100% to 0%", "90% to 50%")
    for fleet in (200, 10):
        for runs in (3, 5, 10):
            alarms, trials = false_alarms(fleet, runs, reruns)
            several, _ = false_alarms(fleet, runs, reruns, several_checks)
            caught = (f(fleet, runs, 4 * reruns) for f in (broken_case_caught, fallen_suite_caught))
            row(fleet, runs, alarms, several, f"{trials:.1f}", *caught)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
