"""How often equal candidates or targets are called different, and a worse set-up good enough.

python -m benchmarks.comparison_simulation [candidates|targets] [DRAWS]
"""

import random
import sys
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from benchmarks.baseline_simulation import SIZES, Truth, all_at, in_rounds, mixed
from benchmarks.verdict_simulation import draw, measurement, mixed_rates, row
from skill_evals.settings import GateRules
from skill_evals.verdicts.across_targets import AcrossTargets, across_targets, least_costly
from skill_evals.verdicts.evaluation import Evaluation, decide


def called_different(truth: Truth, cases: int, draws: int) -> tuple[float, float]:
    """Over all the rounds of `--runs auto`: as a whole, and as a whole or in any one case."""
    rng = random.Random(cases)
    whole, anywhere = [], []
    for _ in range(draws):
        found = in_rounds(rng, truth(rng, cases), candidate="./other")[0].comparison
        assert found
        whole.append(found.tasks != "unchanged")
        anywhere.append(whole[-1] or bool(found.named("worse") or found.named("better")))
    return fmean(whole), fmean(anywhere)


def candidates(draws: int) -> None:
    row("called different: whole, anywhere", *(f"{cases} cases" for cases in SIZES))
    for name, truth in (
        ("equal, mixed", mixed),
        ("equal, all 50%", all_at(0.5, 0.5)),
        ("equal, all 80%", all_at(0.8, 0.8)),
        ("50% against 90%", all_at(0.5, 0.9)),
    ):
        found = (called_different(truth, cases, draws) for cases in SIZES)
        row(name, *(f"{whole:.1%}, {anywhere:.1%}" for whole, anywhere in found))


def on_target(
    rng: random.Random, target: str, rates: Sequence[float], runs: int, price: float = 1
) -> Evaluation:
    """Both arms pass at `rates`. A trial's cost varies log-normally by about a third."""
    found = measurement(draw(rng, rates, runs), draw(rng, rates, runs))
    cases = []
    for size, case in enumerate(found.cases, 1):
        trials = (replace(t, cost=price * size * rng.lognormvariate(0, 0.35)) for t in case.trials)
        cases.append(replace(case, trials=tuple(trials)))
    return decide(replace(found, target=target, cases=tuple(cases)), GateRules())


def equal_targets_differ(targets: int, cases: int, runs: int, draws: int) -> float:
    """In score or in cost, in any pair of cells."""
    rng = random.Random(cases)

    def once(number: int) -> AcrossTargets:
        rates = mixed_rates(rng, cases) if number % 2 else [0.5] * cases
        return across_targets(on_target(rng, str(n), rates, runs) for n in range(targets))[0]

    return fmean(any(pair.differs for pair in once(n).contrasts) for n in range(draws))


def cheap_target_is_named(rates: tuple[float, float], cases: int, runs: int, draws: int) -> float:
    """`rates` are the dear target's and the cheap one's."""
    rng = random.Random(cases)

    def once() -> bool:
        dear = on_target(rng, "dear", [rates[0]] * cases, runs, price=5)
        [found] = across_targets([dear, on_target(rng, "cheap", [rates[1]] * cases, runs)])
        named = least_costly(found.cells, found.contrasts)  # its two arms cost the same
        return any(found.cells[place].target == "cheap" for place in named)

    return fmean(once() for _ in range(draws))


def targets(draws: int) -> None:
    sizes = [(3, 3), (10, 3), (10, 10)]
    row("", *(f"{cases} cases, {runs} repeats" for cases, runs in sizes))
    for count in (2, 3):
        found = (equal_targets_differ(count, *size, draws) for size in sizes)
        row(f"{count} equal targets differ", *found)
    for rates in ((1.0, 0.9), (0.8, 0.7), (1.0, 1.0), (0.95, 0.95)):
        named = (cheap_target_is_named(rates, *size, draws) for size in sizes)
        row(f"{rates[1]:.0%} is named beside {rates[0]:.0%}", *named)


if __name__ == "__main__":
    tables = {"candidates": candidates, "targets": targets}
    for name in sys.argv[1:2] or tables:
        tables[name](int(sys.argv[2]) if sys.argv[2:] else 1000)
