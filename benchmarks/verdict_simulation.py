"""How often the interval, the verdict and the gate are right, where the truth is known.

python -m benchmarks.verdict_simulation [interval|gate] [DRAWS]
"""

import random
import sys
from collections.abc import Callable, Sequence
from statistics import fmean

from msgspec.structs import replace

from skill_evals.records import Arm
from skill_evals.settings import GateRules
from skill_evals.verdicts.evaluation import decide
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, TrialResult
from skill_evals.verdicts.statistics import compare

SIZES = [(1, 5), (1, 10), (2, 3), (3, 3), (5, 3), (10, 1), (10, 3), (30, 3)]
RATES = [0.0, 0.05, 0.2, 0.4, 0.5, 0.6, 0.775, 0.9, 1.0]
CHECKS = 4
# With and without the skill.
TWENTY_WORSE = [(0.8, 1.0), (0.7, 0.9), (0.4, 0.6)]

Scorer = Callable[[random.Random, float], float]


def one_check(rng: random.Random, rate: float) -> float:
    return float(rng.random() < rate)


def several_checks(rng: random.Random, rate: float) -> float:
    """Checks that tend to pass and fail together, as real ones do."""
    luck = rng.betavariate(2 * rate, 2 * (1 - rate)) if 0 < rate < 1 else rate
    return sum(rng.random() < luck for _ in range(CHECKS)) / CHECKS


def draw(
    rng: random.Random, rates: Sequence[float], runs: int, scorer: Scorer = one_check
) -> list[list[float]]:
    return [[scorer(rng, rate) for _ in range(runs)] for rate in rates]


def mixed_rates(rng: random.Random, cases: int) -> list[float]:
    return [rng.betavariate(0.5, 0.5) for _ in range(cases)]


def accuracy(
    ours: Sequence[float],
    theirs: Sequence[float],
    runs: int,
    draws: int,
    scorer: Scorer = one_check,
) -> tuple[float, float]:
    """How often the interval holds the true lift, and how often the verdict is `helps`."""
    rng = random.Random(f"{ours} {theirs} {runs}")
    truth = fmean(ours) - fmean(theirs)
    lifts = [
        compare(draw(rng, ours, runs, scorer), draw(rng, theirs, runs, scorer))
        for _ in range(draws)
    ]
    held = fmean(lift.low - 1e-9 <= truth <= lift.high + 1e-9 for lift in lifts)
    return held, fmean(lift.verdict == "helps" for lift in lifts)


def worst_accuracy(cases: int, runs: int, draws: int, scorer: Scorer) -> tuple[float, float]:
    """The lowest coverage, and the most `helps` for a useless skill, over all the true rates."""
    rng = random.Random(cases)
    truths = [([a] * cases, [b] * cases) for a in RATES for b in RATES if a >= b]
    for _ in range(5):
        rates = mixed_rates(rng, cases)
        truths += [(rates, rates), (rates, mixed_rates(rng, cases))]
    found = [(a == b, *accuracy(a, b, runs, draws, scorer)) for a, b in truths]
    return min(held for _, held, _ in found), max(helps for useless, _, helps in found if useless)


def measurement(
    ours: Sequence[Sequence[float]], theirs: Sequence[Sequence[float]] = ()
) -> Measurement:
    """Trials with these scores, which are multiples of 1 / CHECKS."""

    def trials(arm: Arm, scores: Sequence[float]) -> list[TrialResult]:
        return [
            TrialResult(arm, repeat, "done", grades=_GRADES[score], loaded=arm == "with_skill")
            for repeat, score in enumerate(scores, 1)
        ]

    cases = []
    for index, scores in enumerate(ours):
        both = trials("with_skill", scores) + trials(
            "without_skill", theirs[index] if theirs else ()
        )
        cases.append(CaseResult(str(index), "task", "", str(index), tuple(both)))
    return Measurement("skill", "", "", "", "", "", len(ours[0]), "", tuple(cases))


_GRADES = {
    passed / CHECKS: tuple(Grade(str(i), "", "", i < passed, "") for i in range(CHECKS))
    for passed in range(CHECKS + 1)
}


def priced(rng: random.Random, found: Measurement, saving: float) -> Measurement:
    """With a cost and a time that vary log-normally by about a third."""

    def with_prices(case: CaseResult) -> CaseResult:
        size = rng.lognormvariate(0, 0.5)

        def spent(trial: TrialResult) -> float:
            return size * rng.lognormvariate(0, 0.35) * (1 - saving * (trial.arm == "with_skill"))

        trials = (replace(t, cost=spent(t), seconds=spent(t)) for t in case.trials)
        return replace(case, trials=tuple(trials))

    return replace(found, cases=tuple(map(with_prices, found.cases)))


def gate_passes(
    rates: tuple[float, float], saving: float, cases: int, runs: int, draws: int
) -> float:
    rng = random.Random(f"{rates} {saving} {cases} {runs}")

    def passes() -> bool:
        found = measurement(*(draw(rng, [rate] * cases, runs) for rate in rates))
        return decide(priced(rng, found, saving), GateRules()).gate.passed

    return fmean(passes() for _ in range(draws))


def unchanged(rates: list[float]) -> tuple[list[float], list[float]]:
    return rates, rates


def one_case_breaks(others: list[float]) -> tuple[list[float], list[float]]:
    return [1.0, *others], [0.0, *others]


def row(*cells: object) -> None:
    print("|", " | ".join(f"{c:.1%}" if isinstance(c, float) else str(c) for c in cells), "|")


def interval(draws: int) -> None:
    row("cases × repeats", "holds", "useless helps", "holds, 4 checks", "helps, 4", "20% to 90%")
    for cases, runs in SIZES:
        one, several = (worst_accuracy(cases, runs, draws, s) for s in (one_check, several_checks))
        _, power = accuracy([0.9] * cases, [0.2] * cases, runs, draws)
        row(f"{cases} × {runs}", *one, *several, power)


def gate(draws: int) -> None:
    row("gate passes", "useless at 50%", "useless at 100%", "100%, half price", "20 worse, half")
    for cases, runs in [(1, 5), (1, 10), (2, 3), (3, 3), (3, 5), (5, 3), (10, 3), (5, 10)]:
        truths = [((0.5, 0.5), 0), ((1, 1), 0), ((1, 1), 0.5)]
        worse = max(gate_passes(rates, 0.5, cases, runs, draws // 2) for rates in TWENTY_WORSE)
        passes = (gate_passes(*truth, cases, runs, draws // 5) for truth in truths)
        row(f"{cases} × {runs}", *passes, worse)


if __name__ == "__main__":
    tables = {"interval": interval, "gate": gate}
    for name in sys.argv[1:2] or tables:
        tables[name](int(sys.argv[2]) if sys.argv[2:] else 2000)
