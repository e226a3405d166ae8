"""From the pairs of `prefer` checks to a win rate, which stands beside the lift."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist, fmean
from typing import Literal

from skill_evals.records import Record
from skill_evals.verdicts.measurement import Pair, PairOutcome
from skill_evals.verdicts.statistics import CONFIDENCE, NEGLIGIBLE, Interval

Preferred = Literal["better", "worse", "even", "inconclusive", "incomplete"]
# One sequence of pairs' outcomes for each case.
Outcomes = Sequence[Sequence[PairOutcome]]

EVEN = 0.5
_HALVINGS = 24
# A one-sided 99% bound, since each round against a baseline is another chance to pass.
_AT_LEAST = 0.98


class Preference(Record, frozen=True):
    """The counts are of pairs of trials. `rate` is None while any is missing."""

    verdict: Preferred
    rate: Interval | None = None
    wins: int = 0
    ties: int = 0
    losses: int = 0
    open: int = 0
    missing: int = 0
    # The pairs in which the judge chose the same place in both orders.
    by_position: int = 0
    # Any lower win rate is ruled out.
    at_least: float | None = None
    cases: tuple[str, ...] = ()

    @property
    def pairs(self) -> int:
        return self.wins + self.ties + self.losses + self.open + self.missing


def preference_of(
    pairs: Iterable[Pair],
    confidence: float = CONFIDENCE,
    open_as: PairOutcome = "open",
    *,
    is_whole: bool = True,
) -> Preference | None:
    """None where no pair counts. The interval holds however the open pairs would have gone.
    There is no rate unless the measurement `is_whole`."""
    asked: defaultdict[tuple[str, int], list[Pair]] = defaultdict(list)
    for pair in pairs:
        if not pair.known_issue:
            asked[pair.case, pair.repeat].append(pair)
    if not asked:
        return None
    by_case: defaultdict[str, list[PairOutcome]] = defaultdict(list)
    for (case, _), questions in asked.items():
        outcome = _by_majority(Counter(one.outcome for one in questions))
        by_case[case].append(open_as if outcome == "open" else outcome)
    outcomes = list(by_case.values())
    counts = Counter(outcome for case in outcomes for outcome in case)
    rate = win_rate(outcomes, confidence) if is_whole and not counts["missing"] else None
    return Preference(
        verdict=verdict_of(rate) if rate else "incomplete",
        rate=rate,
        wins=counts["win"],
        ties=counts["tie"],
        losses=counts["loss"],
        open=counts["open"],
        missing=counts["missing"],
        by_position=sum(all(one.by_position for one in some) for some in asked.values()),
        at_least=win_rate(outcomes, _AT_LEAST).low if rate else None,
        cases=tuple(by_case),
    )


def verdict_of(rate: Interval) -> Preferred:
    if rate.low > EVEN:
        return "better"
    if rate.high < EVEN:
        return "worse"
    is_narrow = rate.low >= EVEN - NEGLIGIBLE and rate.high <= EVEN + NEGLIGIBLE
    return "even" if is_narrow else "inconclusive"


def win_rate(outcomes: Outcomes, confidence: float = CONFIDENCE) -> Interval:
    """The mean over cases, with a tie as half a win. An open pair is a tie in the estimate, a
    loss in the lower bound and a win in the upper."""
    wins, losses, unknown = (
        fmean(case.count(outcome) / len(case) for case in outcomes)
        for outcome in ("win", "loss", "open")
    )
    # As many pairs as would give this precision if every case had the same number.
    pairs = len(outcomes) ** 2 / sum(1 / len(case) for case in outcomes)
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    low = _least_lead(wins, losses + unknown, pairs, z)
    high = -_least_lead(losses, wins + unknown, pairs, z)
    return Interval(*(round((1 + lead) / 2, 6) for lead in (wins - losses, low, high)))


def could_settle(found: Preference, growth: float, confidence: float) -> bool:
    """Whether `growth` times the pairs would give a verdict, if the pairs to come lean as far as
    one standard error beyond those so far."""
    count = found.pairs
    wins, losses = max(found.wins, found.losses) / count, min(found.wins, found.losses) / count
    lean = math.sqrt((wins + losses + 1 / count) / count) * (1 - 1 / growth)
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    ahead = min(wins + lean / 2, 1.0)
    behind = min(max(losses - lean / 2, 0.0) + found.open / count, 1 - ahead)
    return _least_lead(ahead, behind, count * growth, z) > 0


def _by_majority(questions: Mapping[PairOutcome, int]) -> PairOutcome:
    """Two trials count once, however many questions are asked of them."""
    if questions["missing"]:
        return "missing"
    lead = questions["win"] - questions["loss"]
    if questions["open"] and abs(lead) <= questions["open"]:
        return "open"
    return "win" if lead > 0 else "loss" if lead < 0 else "tie"


def _least_lead(wins: float, losses: float, pairs: float, z: float) -> float:
    """The lower bound on the share of wins less that of losses, by Tango's score interval with a
    continuity correction. At a lead of 0 it is McNemar's test."""

    def is_ruled_out(lead: float) -> bool:
        # The likeliest share of losses, were this the lead.
        b = (2 - wins + losses) * lead - wins - losses
        likeliest = (math.sqrt(max(b * b + 8 * losses * lead * (1 - lead), 0)) - b) / 4
        variance = max(2 * likeliest + lead * (1 - lead), 0) / pairs
        return wins - losses - lead - 1 / pairs > z * math.sqrt(variance)

    low, high = -1.0, wins - losses
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_ruled_out(middle) else (low, middle)
    return low
