"""How often the gate against a baseline is right, and how often drawing again buys a pass.

python -m benchmarks.baseline_simulation [gate|redrawing] [DRAWS]
"""

import random
import sys
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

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
    unchanged,
)
from skill_evals.settings import DEFAULT_MAX_RUNS, DEFAULT_RUNS, GateRules
from skill_evals.verdicts.evaluation import Evaluation, decide, raised_repeats
from skill_evals.verdicts.refusals import Reading

SIZES = (3, 5, 10)
TRIES = 5

Rates = Sequence[float]
# For a number of cases, each one's pass rate before and after the edit.
Truth = Callable[[random.Random, int], tuple[Rates, Rates]]


class Found(NamedTuple):
    passes: float
    fails: float
    # Of a task, on each side.
    repeats: float


def all_at(before: float, after: float) -> Truth:
    return lambda _, cases: ([before] * cases, [after] * cases)


def mixed(rng: random.Random, cases: int) -> tuple[Rates, Rates]:
    return unchanged(mixed_rates(rng, cases))


def one_of_steady_breaks(rng: random.Random, cases: int) -> tuple[Rates, Rates]:
    return one_case_breaks([1.0] * (cases - 1))


def one_of_mixed_breaks(rng: random.Random, cases: int) -> tuple[Rates, Rates]:
    return one_case_breaks(mixed_rates(rng, cases - 1))


def in_rounds(
    rng: random.Random,
    rates: tuple[Rates, Rates],
    scorer: Scorer = one_check,
    earlier: Sequence[Reading] = (),
    candidate: str = "",
) -> tuple[Evaluation, Reading]:
    before, after = (draw(rng, side, DEFAULT_RUNS, scorer) for side in rates)
    runs = DEFAULT_RUNS
    while True:
        ours = replace(measurement(after), runs=DEFAULT_RUNS)
        baseline = replace(measurement(before), runs=runs, max_runs=DEFAULT_MAX_RUNS)
        if candidate:  # with `--runs auto`
            ours = replace(ours, max_runs=DEFAULT_MAX_RUNS)
            baseline = replace(baseline, candidate=candidate)
        found = decide(ours, GateRules(), baseline, earlier)
        if not (raised := raised_repeats(found)):
            return found, Reading(ours, baseline)
        for case, runs in raised.items():
            for scores, side in zip((before, after), rates, strict=True):
                have, rate = scores[int(case)], side[int(case)]
                have += [scorer(rng, rate) for _ in range(runs - len(have))]


def simulate(truth: Truth, cases: int, draws: int, scorer: Scorer = one_check) -> Found:
    rng = random.Random(cases)

    def once() -> Found:
        found, _ = in_rounds(rng, truth(rng, cases), scorer)
        return Found(found.gate.passed, found.exit_status == 1, found.counts.done / cases)

    return Found(*map(fmean, zip(*(once() for _ in range(draws)), strict=True)))


def gate(draws: int) -> None:
    row("passes, fails, repeats", *(f"{cases} cases" for cases in SIZES))
    truths: list[tuple[str, Truth, Scorer]] = [
        ("no change, every trial passes", all_at(1, 1), one_check),
        ("no change, mixed", mixed, one_check),
        ("no change, mixed, 4 checks", mixed, several_checks),
        ("no change, all 50%", all_at(0.5, 0.5), one_check),
        ("all 90% to 50%", all_at(0.9, 0.5), one_check),
        ("all 100% to 67%", all_at(1, 2 / 3), one_check),
        ("one 100% to 0%, the rest steady", one_of_steady_breaks, one_check),
        ("one 100% to 0%, the rest mixed", one_of_mixed_breaks, one_check),
    ]
    for name, truth, scorer in truths:
        found = (simulate(truth, cases, draws, scorer) for cases in SIZES)
        row(name, *(f"{one.passes:.1%}, {one.fails:.1%}, {one.repeats:.1f}" for one in found))


def passes_by_redrawing(
    sample: Callable[[random.Random, Sequence[Reading]], tuple[Evaluation, Reading]], draws: int
) -> tuple[float, float]:
    """How often the first sample passes, and how often any of several does."""
    rng = random.Random(TRIES)

    def tries() -> int:
        earlier: list[Reading] = []
        while len(earlier) < TRIES:
            found, drawn = sample(rng, earlier)
            if found.gate.passed:
                break
            earlier.append(drawn)
        return len(earlier)

    failures = [tries() for _ in range(draws)]
    return fmean(n == 0 for n in failures), fmean(n < TRIES for n in failures)


def useless(rng: random.Random, earlier: Sequence[Reading]) -> tuple[Evaluation, Reading]:
    drawn = measurement(*(draw(rng, [0.5] * 3, DEFAULT_RUNS) for _ in range(2)))
    return decide(drawn, GateRules(), None, earlier), Reading(drawn, None)


def worsened(rng: random.Random, earlier: Sequence[Reading]) -> tuple[Evaluation, Reading]:
    return in_rounds(rng, ([0.9] * 3, [0.5] * 3), earlier=earlier)


def redrawing(draws: int) -> None:
    row("3 cases", "the first sample passes", f"any of {TRIES} does")
    row("useless at 50%", *passes_by_redrawing(useless, draws))
    row("90% to 50%", *passes_by_redrawing(worsened, draws))


if __name__ == "__main__":
    tables = {"gate": gate, "redrawing": redrawing}
    for name in sys.argv[1:2] or tables:
        tables[name](int(sys.argv[2]) if sys.argv[2:] else 1000)
