"""How often chance alone, dealing the same scores out anew, makes a fall as large as that seen.

Each answer is a mid-p: a fall just as large counts half.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist, fmean

from skill_evals.verdicts.statistics import variance

# One case's scores before and after.
Pair = tuple[Sequence[float], Sequence[float]]

# Scores are counted in whole parts, which is exact for up to ten checks.
_PARTS = 2520
# Falls are added up in these steps.
_STEPS = 120
# Past this much work, counting is slow and there are enough trials for the normal curve.
_MOST_WORK = 200_000
_ROUNDING = 1e-3


def chance_of_fall(pair: Pair, among: Sequence[Pair]) -> float:
    """That any case `among` these falls as far as `pair` did.

    A case whose scores are all alike cannot fall, so steady cases cost the others no power.
    """
    seen = (fmean(pair[0]) - fmean(pair[1])) / _scale(pair)
    as_far = 1 - math.prod(1 - _tail(other, seen - _ROUNDING) for other in among)
    further = 1 - math.prod(1 - _tail(other, seen + _ROUNDING) for other in among)
    return (as_far + further) / 2


def chance_of_overall_fall(pairs: Sequence[Pair]) -> float:
    """That the mean over cases falls as far as it did."""
    sums, seen, work = {0: 1.0}, 0, 0
    for pair in pairs:
        falls = _falls(pair)
        work += len(sums) * len(falls or ())
        if falls is None or work > _MOST_WORK:
            fall = sum(fmean(before) - fmean(after) for before, after in pairs)
            return NormalDist().cdf(-fall / math.sqrt(sum(map(_variance_of_fall, pairs))))
        grown: dict[int, float] = defaultdict(float)
        for fall, share in falls.values():
            steps = round(fall * _STEPS)
            for total, chance in sums.items():
                grown[total + steps] += chance * share
        sums = grown
        seen += round(falls[sum(map(_parts, pair[0]))][0] * _STEPS)
    return sum(chance for total, chance in sums.items() if total > seen) + sums.get(seen, 0) / 2


def _scale(pair: Pair) -> float:
    """What makes falls comparable between cases with different numbers of repeats."""
    return math.sqrt(1 / len(pair[0]) + 1 / len(pair[1]))


def _variance_of_fall(pair: Pair) -> float:
    return variance([*pair[0], *pair[1]]) * _scale(pair) ** 2


def _tail(pair: Pair, scaled_fall: float) -> float:
    least = scaled_fall * _scale(pair)
    if (falls := _falls(pair)) is None:
        return NormalDist().cdf(-least / math.sqrt(_variance_of_fall(pair)))
    return sum(share for fall, share in falls.values() if fall >= least)


def _parts(score: float) -> int:
    return round(score * _PARTS)


def _falls(pair: Pair) -> dict[int, tuple[float, float]] | None:
    """For each total that the scores before could have had, the fall and how likely it is."""
    pooled = Counter(map(_parts, (*pair[0], *pair[1])))
    most = min(map(len, pair))
    if len(pooled) > 2 and len(pooled) ** 2 * most**3 > _MOST_WORK:
        return None
    return _deal(tuple(sorted(pooled.items())), len(pair[0]), len(pair[1]))


@lru_cache(maxsize=4096)
def _deal(
    pooled: tuple[tuple[int, int], ...], before: int, after: int
) -> dict[int, tuple[float, float]]:
    left, ways = before + after, {(0, 0): 1}
    for parts, count in pooled:
        left -= count
        grown: dict[tuple[int, int], int] = defaultdict(int)
        for (taken, total), number in ways.items():
            for more in range(max(0, before - taken - left), min(count, before - taken) + 1):
                grown[taken + more, total + more * parts] += number * math.comb(count, more)
        ways = grown
    whole = sum(parts * count for parts, count in pooled)
    every_way = math.comb(before + after, before)
    return {
        total: ((total / before - (whole - total) / after) / _PARTS, number / every_way)
        for (_, total), number in ways.items()
    }
