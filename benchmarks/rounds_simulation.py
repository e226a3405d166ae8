"""What `--runs auto` saves, and how often it is wrong, where the truth is known.

python -m benchmarks.rounds_simulation [savings|errors|gate] [DRAWS]
"""

import random
import sys
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.verdict_simulation import (
    TWENTY_WORSE,
    Scorer,
    draw,
    measurement,
    mixed_rates,
    one_check,
    priced,
    row,
    several_checks,
)
from skill_evals.settings import DEFAULT_MAX_RUNS, DEFAULT_RUNS, GateRules
from skill_evals.verdicts import stopping
from skill_evals.verdicts.evaluation import decide, look
from skill_evals.verdicts.statistics import Interval, difference, verdict_of

THIRDS = [(0.5, 0.5), (0.65, 0.35), (0.9, 0.2)]
FIXED_RUNS = 10
# With and without the skill.
RATES = [*THIRDS, (0.05, 0.05), (0.95, 0.95), (0.55, 0.45), (0.2, 0.0), (1.0, 0.8), (0.95, 0.05)]

Rates = Sequence[float]


class Stopped(NamedTuple):
    ours: list[list[float]]
    theirs: list[list[float]]
    lift: Interval

    @property
    def runs(self) -> int:
        return len(self.ours[0])

    @property
    def helps_after_a_plain_run(self) -> bool:
        """For a user who turns to `--runs auto` only where a plain run is inconclusive."""
        ours, theirs = ([case[:DEFAULT_RUNS] for case in arm] for arm in (self.ours, self.theirs))
        plain = verdict_of(difference(ours, theirs))
        return (verdict_of(self.lift) if plain == "inconclusive" else plain) == "helps"


class Found(NamedTuple):
    runs: float
    helps: float
    helps_after_a_plain_run: float
    holds: float


def in_rounds(
    rng: random.Random,
    ours: Rates,
    theirs: Rates,
    scorer: Scorer = one_check,
    max_runs: int = DEFAULT_MAX_RUNS,
) -> Stopped:
    with_skill, without = draw(rng, ours, 0), draw(rng, theirs, 0)
    for runs in stopping.rounds(max_runs):
        for case, rate in zip((*with_skill, *without), (*ours, *theirs), strict=True):
            case += [scorer(rng, rate) for _ in range(runs - len(case))]
        seen = stopping.look(with_skill, without, max_runs)
        if seen.stop:
            break
    return Stopped(with_skill, without, seen.lift)


def simulate(
    ours: Rates,
    theirs: Rates,
    draws: int,
    scorer: Scorer = one_check,
    max_runs: int = DEFAULT_MAX_RUNS,
) -> Found:
    rng, truth = random.Random(f"{ours} {theirs}"), fmean(ours) - fmean(theirs)

    def once() -> Found:
        end = in_rounds(rng, ours, theirs, scorer, max_runs)
        holds = end.lift.low - 1e-9 <= truth <= end.lift.high + 1e-9
        return Found(end.runs, verdict_of(end.lift) == "helps", end.helps_after_a_plain_run, holds)

    return Found(*map(fmean, zip(*(once() for _ in range(draws)), strict=True)))


def helps_with_fixed_runs(ours: Rates, theirs: Rates, draws: int) -> float:
    rng = random.Random(f"{ours} {theirs}")
    arms = ((draw(rng, ours, FIXED_RUNS), draw(rng, theirs, FIXED_RUNS)) for _ in range(draws))
    return fmean(verdict_of(difference(*both)) == "helps" for both in arms)


def savings(draws: int) -> None:
    row("5 cases", "repeats", "helps", "helps, 10 fixed", "helps, after a plain run")
    repeats = []
    for a, b in THIRDS:
        found = simulate([a] * 5, [b] * 5, draws)
        fixed = helps_with_fixed_runs([a] * 5, [b] * 5, draws)
        after = found.helps_after_a_plain_run
        row(f"{a:.0%}, {b:.0%}", f"{found.runs:.1f}", found.helps, fixed, after)
        repeats.append(found.runs)
    row("trials saved", 1 - fmean(repeats) / FIXED_RUNS)


def errors(draws: int) -> None:
    row("cases", "max_runs", "holds", "helps at 50%", "after a plain run", "at other rates")
    for cases, max_runs in [(1, 20), (3, 20), (5, 20), (10, 20), (30, 20), (5, 100)]:
        errors_row(cases, max_runs, draws)


def errors_row(cases: int, max_runs: int, draws: int) -> None:
    """Chance has the most room at 50%, so that gets ten times the draws."""
    mixed = mixed_rates(random.Random(cases), cases)
    alike = [([a] * cases, [b] * cases) for a, b in RATES]
    truths = [(*rates, one_check) for rates in (*alike[1:], (mixed, mixed))]
    truths += [(*rates, several_checks) for rates in (*alike[:2], (mixed, mixed))]
    found = [(a == b, simulate(a, b, draws, scorer, max_runs)) for a, b, scorer in truths]
    even = simulate(*alike[0], 10 * draws, max_runs=max_runs)
    holds = min(even.holds, *(one.holds for _, one in found))
    elsewhere = max(one.helps_after_a_plain_run for useless, one in found if useless)
    row(cases, max_runs, holds, even.helps, even.helps_after_a_plain_run, elsewhere)


def gate(draws: int) -> None:
    row("cases", "useless at 50%", "at 100%", "100%, half price", "90%, half", "20 worse, half")
    for cases in (1, 3, 5, 10):
        truths = [((0.5, 0.5), 0), ((1, 1), 0), ((1, 1), 0.5), ((0.9, 0.9), 0.5)]
        worse = max(gate_passes(rates, 0.5, cases, draws) for rates in TWENTY_WORSE)
        row(cases, *(gate_passes(*truth, cases, draws) for truth in truths), worse)


def gate_passes(rates: tuple[float, float], saving: float, cases: int, draws: int) -> float:
    rng = random.Random(f"{rates} {saving} {cases}")

    def passes() -> bool:
        arms = (draw(rng, [rate] * cases, DEFAULT_MAX_RUNS) for rate in rates)
        whole = replace(priced(rng, measurement(*arms), saving), max_runs=DEFAULT_MAX_RUNS)
        last = next(one for one in map(whole.first, stopping.rounds()) if look(one).stop)
        return decide(last, GateRules()).gate.passed

    return fmean(passes() for _ in range(draws))


if __name__ == "__main__":
    tables = {"savings": (savings, 40_000), "errors": (errors, 1000), "gate": (gate, 400)}
    for name in sys.argv[1:2] or tables:
        table, usual = tables[name]
        table(int(sys.argv[2]) if sys.argv[2:] else usual)
