"""How often chance alone, dealing the same scores out anew, makes a fall as large as that seen."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist, fmean

from skill_evals.benchmark.statistics import variance

# One case's scores before and after.
Pair = tuple[Sequence[float], Sequence[float]]

# Scores are counted in whole parts, which is exact for up to ten checks.
_PARTS = 2520
# Past this many ways to pick scores, counting is slow and the normal curve is close.
_MOST_WAYS = 50_000
_ROUNDING = 1e-3


def chance_of_fall(pair: Pair, among: Sequence[Pair]) -> float:
    """The mid-p that any case `among` these falls as far as `pair` did.

    A case whose scores are all alike cannot fall, so steady cases cost the others no power.
    """
    seen = _fall(pair)
    as_far = 1 - math.prod(1 - _tail(other, seen - _ROUNDING) for other in among)
    further = 1 - math.prod(1 - _tail(other, seen + _ROUNDING) for other in among)
    return (as_far + further) / 2


def chance_of_overall_fall(pairs: Sequence[Pair]) -> float:
    """The p that the mean over cases falls as far as it did, by the normal curve."""
    fall = sum(fmean(before) - fmean(after) for before, after in pairs)
    spread = sum(variance([*pair[0], *pair[1]]) * _scale(pair) ** 2 for pair in pairs)
    return NormalDist().cdf(-fall / math.sqrt(spread)) if spread > 1e-18 else 1.0


def _scale(pair: Pair) -> float:
    return math.sqrt(1 / len(pair[0]) + 1 / len(pair[1]))


def _fall(pair: Pair) -> float:
    """Scaled so that cases with different numbers of repeats can be compared."""
    return (fmean(pair[0]) - fmean(pair[1])) / _scale(pair)


def _tail(pair: Pair, fall: float) -> float:
    before, after = pair
    pooled = Counter(round(score * _PARTS) for score in (*before, *after))
    if math.prod(count + 1 for count in pooled.values()) > _MOST_WAYS and len(pooled) > 2:
        return NormalDist().cdf(-fall / math.sqrt(variance([*before, *after])))
    whole = sum(parts * count for parts, count in pooled.items())
    least = fall * _scale(pair) * _PARTS
    return sum(
        share
        for total, share in _totals(tuple(sorted(pooled.items())), len(before))
        if total / len(before) - (whole - total) / len(after) >= least
    )


@lru_cache(maxsize=4096)
def _totals(pooled: tuple[tuple[int, int], ...], size: int) -> list[tuple[int, float]]:
    """Each total that `size` of the pooled scores can have, and how likely it is."""
    left = sum(count for _, count in pooled)
    every_way = math.comb(left, size)
    ways = {(0, 0): 1}
    for parts, count in pooled:
        left -= count
        grown: dict[tuple[int, int], int] = defaultdict(int)
        for (taken, total), number in ways.items():
            for more in range(max(0, size - taken - left), min(count, size - taken) + 1):
                grown[taken + more, total + more * parts] += number * math.comb(count, more)
        ways = grown
    return [(total, number / every_way) for (_, total), number in ways.items()]
