"""How often a `prefer` check is wrong, where the truth is known.

python -m benchmarks.preference_simulation [interval|gate] [DRAWS]
"""

import random
import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from statistics import NormalDist, fmean

from msgspec.structs import replace

from benchmarks.verdict_simulation import measurement, row
from skill_evals.grading.pairs import Pick, outcome_of
from skill_evals.settings import DEFAULT_MAX_RUNS, GateRules
from skill_evals.verdicts import stopping
from skill_evals.verdicts.evaluation import Evaluation, calls_for_more, decide
from skill_evals.verdicts.measurement import Measurement, Pair, PairOutcome
from skill_evals.verdicts.preference import verdict_of, win_rate

# Given how much better the first record is than the second, whether it chooses the first.
Judge = Callable[[random.Random, float], bool]

JUDGES: dict[str, Judge] = {
    "exact": lambda rng, lead: lead > 0,
    "noisy": lambda rng, lead: lead + rng.gauss(0, 1) > 0,
    "leans to the first": lambda rng, lead: lead + 0.7 > 0,
    "always the first": lambda rng, lead: True,
}
SIZES = [(1, 3), (1, 5), (1, 10), (2, 3), (3, 3), (3, 10), (5, 3), (10, 1), (10, 3), (10, 10)]
RATES = [0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.98]
RULES = GateRules(preferred=True)

_interval = cache(win_rate)


def judged(rng: random.Random, rate: float, judge: Judge) -> PairOutcome:
    """Of a pair in which our trial is the better with this chance."""
    lead = rng.gauss(NormalDist().inv_cdf(rate), 1)
    first: Pick = "ours" if judge(rng, lead) else "theirs"
    second: Pick = "theirs" if judge(rng, -lead) else "ours"
    return outcome_of((first, second))


def called_different(rates: Sequence[float], runs: int, judge: Judge, draws: int) -> float:
    rng = random.Random(repr((rates, runs)))
    drawn = (
        tuple(tuple(sorted(judged(rng, rate, judge) for _ in range(runs))) for rate in rates)
        for _ in range(draws)
    )
    return fmean(verdict_of(_interval(tuple(sorted(one)))) in ("better", "worse") for one in drawn)


def coverage(rates: Sequence[float], runs: int, ties: float, draws: int) -> float:
    """`ties` is the share that they take of the most that each win rate leaves room for."""
    rng, truth, held = random.Random(repr((rates, runs, ties))), fmean(rates), 0
    outcomes: tuple[PairOutcome, ...] = ("win", "tie", "loss")
    tied = [2 * ties * min(rate, 1 - rate) for rate in rates]
    weights = [(r - t / 2, t, 1 - r - t / 2) for r, t in zip(rates, tied, strict=True)]
    for _ in range(draws):
        drawn = (tuple(sorted(rng.choices(outcomes, case, k=runs))) for case in weights)
        found = _interval(tuple(sorted(drawn)))
        held += found.low <= truth <= found.high
    return held / draws


def worst_coverage(cases: int, runs: int, draws: int, *, mixed: bool) -> float:
    rng = random.Random(cases)
    truths = [
        [min(max(rng.betavariate(0.5, 0.5), 0.01), 0.99) if mixed else rate for _ in range(cases)]
        for rate in RATES
    ]
    return min(coverage(rates, runs, ties, draws) for rates, ties in product(truths, (0, 0.5)))


def gated(rng: random.Random, rate: float, cases: int, judge: Judge, *, old: bool) -> Evaluation:
    """At the end of the rounds of `--runs auto`, or of those against a baseline. Every trial
    passes its checks."""
    pairs: list[Pair] = []
    for runs in stopping.rounds():
        pairs += (
            Pair(str(case), repeat, "", "", judged(rng, rate, judge))
            for repeat in range(len(pairs) // cases + 1, runs + 1)
            for case in range(cases)
        )
        drawn = replace(_passing(cases, runs), pairs=tuple(pairs), max_runs=DEFAULT_MAX_RUNS)
        if old:
            found = decide(replace(drawn, pairs=(), max_runs=None), RULES, drawn)
            if not found.undecided:
                break
        elif not calls_for_more(drawn, RULES):
            return decide(drawn, RULES)
    return found


@cache
def _passing(cases: int, runs: int) -> Measurement:
    return measurement([[1.0] * runs] * cases, [[1.0] * runs] * cases)


def gate_passes(rate: float, cases: int, draws: int, *, old: bool) -> tuple[float, float]:
    """And the mean repeats."""
    rng = random.Random(repr((rate, cases, old)))
    found = [gated(rng, rate, cases, JUDGES["exact"], old=old) for _ in range(draws)]
    return fmean(one.gate.passed for one in found), fmean(one.measurement.runs for one in found)


def interval(draws: int) -> None:
    different = (f"equal arms differ: {name}" for name in JUDGES)
    row("cases × repeats", "holds", "holds, mixed", *different, "finds 80%")
    for cases, runs in SIZES:
        row(
            f"{cases} × {runs}",
            *(worst_coverage(cases, runs, draws, mixed=mixed) for mixed in (False, True)),
            *(called_different([0.5] * cases, runs, one, draws) for one in JUDGES.values()),
            called_different([0.8] * cases, runs, JUDGES["exact"], draws),
        )


def gate(draws: int) -> None:
    row("gate passes, mean repeats", "3 cases", "5 cases")
    for rate, old in [(0.5, False), (0.8, False), (0.5, True), (0.25, True), (0.1, True)]:
        found = (gate_passes(rate, cases, draws // 10, old=old) for cases in (3, 5))
        name = f"{rate:.0%} against the {'baseline' if old else 'control'}"
        row(name, *(f"{passes:.1%}, {runs:.1f}" for passes, runs in found))


if __name__ == "__main__":
    tables = {"interval": interval, "gate": gate}
    for name in sys.argv[1:2] or tables:
        tables[name](int(sys.argv[2]) if sys.argv[2:] else 4000)
