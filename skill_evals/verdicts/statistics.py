"""Intervals for the lift, cost and time, and the permutation test."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from statistics import NormalDist, fmean
from typing import Literal

from skill_evals.errors import InputError
from skill_evals.records import Record

Verdict = Literal["incomplete", "helps", "hurts", "no_effect", "inconclusive"]
# One sequence of trials' values for each case.
ByCase = Sequence[Sequence[float]]

CONFIDENCE = 0.95
NEGLIGIBLE = 0.10
POWER = 0.8
# The scores of one or two cases are too lumpy for the normal curve: without this widening, the
# interval holds some true lifts only 92% of the time.
_FEW_CASES = 0.07


# One case's scores before and after.
Pair = tuple[Sequence[float], Sequence[float]]

# Scores are counted in whole parts, which is exact for up to ten checks.
_PARTS = 2520
# Falls are added up in these steps.
_STEPS = 120
# Past this much work, counting is slow and there are enough trials for the normal curve.
_MOST_WORK = 200_000
_ROUNDING = 1e-3


class Interval(Record, frozen=True):
    estimate: float
    low: float
    high: float


class Lift(Interval, frozen=True):
    verdict: Verdict


def compare(
    with_scores: Iterable[Iterable[float]], without_scores: Iterable[Iterable[float]]
) -> Lift:
    """The lift, its 95% interval and the verdict, from one list of trial scores for each case.

    Scores run from 0 to 1. Both arms list the same cases in the same order, and the number of
    repeats may differ from one list to the next.
    """
    ours, theirs = _checked(with_scores, "with_scores"), _checked(without_scores, "without_scores")
    if len(ours) != len(theirs):
        raise InputError(
            f"with_scores has {len(ours)} cases and without_scores has {len(theirs)}",
            "give both arms the same cases, in the same order",
        )
    lift = difference(ours, theirs)
    return Lift(lift.estimate, lift.low, lift.high, verdict_of(lift))


def verdict_of(lift: Interval) -> Verdict:
    if lift.low > 0:
        return "helps"
    if lift.high < 0:
        return "hurts"
    return "no_effect" if lift.low >= -NEGLIGIBLE and lift.high <= NEGLIGIBLE else "inconclusive"


def mean_of_cases(values: ByCase) -> float:
    return fmean([fmean(case) for case in values])


def difference(ours: ByCase, theirs: ByCase, confidence: float = CONFIDENCE) -> Interval:
    """The difference between two arms' means of values from 0 to 1."""
    # Rounded so that equal arms differ by exactly 0, in whatever order they were summed.
    estimate = round(mean_of_cases(ours) - mean_of_cases(theirs), 12) + 0.0
    centre, error = _padded_difference(ours, theirs, None)
    margin = NormalDist().inv_cdf((1 + confidence) / 2) * error
    low, high = min(centre, estimate) - margin, max(centre, estimate) + margin
    return Interval(estimate, max(low, -1.0), min(high, 1.0))


def largest_loss(ours: ByCase, theirs: ByCase) -> float:
    """Any loss above this is ruled out, by the one-sided 95% bound of the difference."""
    return max(0.0, -difference(ours, theirs, 2 * CONFIDENCE - 1).low)


def spanning(estimate: float, intervals: Sequence[Interval]) -> Interval:
    return Interval(estimate, min(i.low for i in intervals), max(i.high for i in intervals))


def standard_error(ours: ByCase, theirs: ByCase, repeats: int | None = None) -> float:
    """Of the difference. With `repeats`, the one to expect if that many look like those so far."""
    return _padded_difference(ours, theirs, repeats)[1]


def detectable_lift(control: ByCase, confidence: float = CONFIDENCE) -> float | None:
    """The smallest lift whose interval lies above 0 with a chance of POWER, by the normal curve.

    The control scores as it did, and the subject turns a share of those trials into passes. None
    where turning all of them is too little.
    """
    pad = 1 / len(control)
    moments = Counter((len(c), fmean(c), fmean([value * value for value in c])) for c in control)
    widening = NormalDist().inv_cdf((1 + confidence) / 2) * (1 + _FEW_CASES * pad)

    def expected(share: float) -> tuple[float, float, float]:
        """What `_padded` gives on average, and the true variance of its mean."""
        means = variances = spreads = 0.0
        for (count, mean, square), cases in moments.items():
            mean, square = (share + (1 - share) * value for value in (mean, square))
            weight = count + 2 * pad
            spread = count * max(square - mean * mean, 0) / weight**2
            mean, square = ((count * value + pad) / weight for value in (mean, square))
            shown = 0.25 if count == 1 else (square - mean * mean - spread) / (weight - 1)
            means += cases * mean
            variances += cases * shown
            spreads += cases * spread
        return means * pad, variances * pad * pad, spreads * pad * pad

    their_mean, their_variance, their_spread = expected(0)

    def is_detected(percent: int) -> bool:
        mean, shown, spread = expected(percent / 100)
        low = mean - their_mean - widening * math.sqrt(shown + their_variance)
        return low > NormalDist().inv_cdf(POWER) * math.sqrt(spread + their_spread)

    percent = bisect_left(range(101), True, key=is_detected)
    return percent / 100 * (1 - mean_of_cases(control)) if percent <= 100 else None


def relative_change(
    ours: ByCase, theirs: ByCase, confidence: float = CONFIDENCE
) -> Interval | None:
    """Our mean over theirs, less 1. None without two repeats of each case, or with a mean of 0."""
    if not ours or any(len(case) < 2 for case in (*ours, *theirs)):
        return None
    our_mean, their_mean = mean_of_cases(ours), mean_of_cases(theirs)
    if our_mean <= 0 or their_mean <= 0:
        return None
    # Each case's share of the variance of the ratio's logarithm, and its degrees of freedom.
    shares = [
        (variance(case) / len(case) / (len(arm) * mean) ** 2, len(case) - 1)
        for arm, mean in ((ours, our_mean), (theirs, their_mean))
        for case in arm
    ]
    total = sum(share for share, _ in shares)
    margin = 0.0
    if total > 1e-24:
        freedom = total**2 / sum(share**2 / degrees for share, degrees in shares)
        margin = _student_quantile(confidence, freedom) * math.sqrt(total)
    ratio = our_mean / their_mean
    return Interval(ratio - 1, ratio * math.exp(-margin) - 1, ratio * math.exp(margin) - 1)


def variance(values: Sequence[float]) -> float:
    """The sample variance. The standard library's is exact, and some thirty times slower."""
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def _padded_difference(ours: ByCase, theirs: ByCase, repeats: int | None) -> tuple[float, float]:
    our_mean, our_variance = _padded(ours, repeats)
    their_mean, their_variance = _padded(theirs, repeats)
    error = math.sqrt(our_variance + their_variance) * (1 + _FEW_CASES / len(ours))
    return our_mean - their_mean, error


def _padded(arm: ByCase, repeats: int | None) -> tuple[float, float]:
    """An arm's mean and that mean's variance, with a pseudo-trial at 0 and at 1 shared out
    among the cases, so that a few identical scores do not pass for certainty."""
    pad = 1 / len(arm)
    means = variances = 0.0
    for case in arm:
        count = max(repeats or 0, len(case))
        weight = count + 2 * pad
        mean = (count * fmean(case) + pad) / weight
        square = (count * fmean([value * value for value in case]) + pad) / weight
        means += mean
        variances += 0.25 if count == 1 else (square - mean * mean) / (weight - 1)
    return means * pad, variances * pad * pad


def _student_quantile(confidence: float, freedom: float) -> float:
    """The t that holds `confidence` between -t and t.

    With t = sqrt(freedom) * tan(angle), the density is proportional to cos(angle)^(freedom - 1).
    """
    if freedom > 500:
        return NormalDist().inv_cdf((1 + confidence) / 2)
    whole = math.exp(math.lgamma(freedom / 2) - math.lgamma((freedom + 1) / 2)) * math.pi**0.5 / 2
    step, angle, left = math.pi / 2000, 0.0, confidence * whole
    while (area := step * math.cos(angle + step / 2) ** (freedom - 1)) < left:
        angle, left = angle + step, left - area
    return math.sqrt(freedom) * math.tan(angle + step * left / area)


def _checked(arm: Iterable[Iterable[float]], name: str) -> list[list[float]]:
    hint = "give one list of trial scores, each from 0 to 1, for each case: [[1, 1, 0], [0.5, 1]]"
    try:
        cases = [list(case) for case in arm]
        valid = [all(0 <= score <= 1 for score in case) for case in cases]
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a list of lists of numbers", hint) from error
    if not cases:
        raise InputError(f"{name} has no cases", hint)
    for index, case in enumerate(cases):
        if not case:
            raise InputError(f"{name}[{index}] has no scores", hint)
        if not valid[index]:
            raise InputError(f"{name}[{index}] has a score that is not from 0 to 1", hint)
    return [[float(score) for score in case] for case in cases]


def chance_of_fall(pair: Pair, among: Sequence[Pair]) -> float:
    """A permutation test's mid-p value: that any case `among` these falls as far as `pair`.

    A case whose scores are all alike cannot fall, so steady cases cost the others no power.
    """
    seen = (fmean(pair[0]) - fmean(pair[1])) / _scale(pair)
    as_far = 1 - math.prod(1 - _tail(other, seen - _ROUNDING) for other in among)
    further = 1 - math.prod(1 - _tail(other, seen + _ROUNDING) for other in among)
    return (as_far + further) / 2


def chance_of_overall_fall(pairs: Sequence[Pair]) -> float:
    """A stratified permutation test's mid-p value: that the mean over cases falls this far."""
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
    return _permutations(tuple(sorted(pooled.items())), len(pair[0]), len(pair[1]))


@lru_cache(maxsize=4096)
def _permutations(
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
