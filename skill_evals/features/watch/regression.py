"""Tells a real change since the accepted result from chance, across a whole fleet of skills.

`suspect` picks what is worth fresh trials, and `classify` decides on those trials alone. The
thresholds tighten with the size of the fleet; docs/evidence.md has the rates that they give.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from statistics import fmean
from typing import Literal, get_args

from skill_evals.cases.model import CaseKind
from skill_evals.records import ARMS, Arm, Record
from skill_evals.settings import GateRules
from skill_evals.verdicts import refusals, scores
from skill_evals.verdicts.comparison import CaseChange, Change, Match, match_cases
from skill_evals.verdicts.evaluation import decide, gaps, models
from skill_evals.verdicts.measurement import Measurement
from skill_evals.verdicts.statistics import (
    NEGLIGIBLE,
    Pair,
    chance_of_fall,
    chance_of_overall_fall,
    largest_loss,
    mean_of_cases,
)

Status = Literal["incomplete", "suspected", "regressed", "caught_up", "improved", "unchanged"]

CAUGHT_UP_SCORE = 0.9
_DIRECTIONS: tuple[Change, Change] = ("worse", "better")
# Family-wise error rates for a whole fleet. Exact tests on so few trials stay well under them.
_CASES_CHANCE = 0.14
_SUITES_CHANCE = 0.04
# A handful of skills is watched as strictly as twenty, or each would raise too many false alarms.
_SMALLEST_FLEET = 20
_WORTH_A_LOOK = 0.05
_CASE_MOVE = 0.5
_FEWEST_RUNS, _MOST_RUNS = 10, 30
_CAUGHT_UP_RUNS = 5


class Suspicion(Record, frozen=True):
    """The new sample that would settle it: `runs` repeats of these cases in these arms."""

    cases: tuple[str, ...]
    runs: int
    arms: tuple[Arm, ...]

    @property
    def trials(self) -> int:
        """At most; triggers have one arm."""
        return len(self.cases) * self.runs * len(self.arms)


class Finding(Record, frozen=True):
    """`suspected` means that a confirming sample is still owed."""

    status: Status
    cases: tuple[CaseChange, ...] = ()
    # The kinds of case that moved as a whole.
    suites: tuple[CaseKind, ...] = ()


def suspect(accepted: Measurement, new: Measurement, fleet: int) -> Suspicion | None:
    """What to run before believing that `new` differs from `accepted`; None if nothing, or if
    `new` is incomplete. `fleet` is how many evaluations are watched."""
    if any(gaps(new)):
        return None
    matches = _matches(new, accepted)
    runs: dict[str, int] = {}
    for direction in _DIRECTIONS:
        for case, needed in _wanted(matches, direction, _strictness(direction, fleet)):
            runs[case] = max(needed, runs.get(case, 0))
    caught_up = _looks_caught_up(accepted, new)
    if caught_up:
        runs = {case.id: _CAUGHT_UP_RUNS for case in scores.paired_tasks(new)} | runs
    if not runs:
        return None
    cases = tuple(case.id for case in new.cases if case.id in runs)
    return Suspicion(cases, max(runs.values()), ARMS if caught_up else ("with_skill",))


def classify(
    accepted: Measurement, new: Measurement, confirming: Measurement | None, fleet: int
) -> Finding:
    """`confirming` is the sample that `suspect` asked for; more cases, arms or runs do no harm."""
    if any(gaps(new)):
        return Finding("incomplete")
    suspicion = suspect(accepted, new, fleet)
    if suspicion is None:
        return Finding("unchanged")
    if confirming is None or not _answers(confirming, suspicion, new):
        return Finding("suspected")
    worse = _confirmed(accepted, new, confirming, "worse", fleet)
    if worse != ((), ()):
        held = _despite_refusals(accepted, new, confirming, "worse", fleet)
        return Finding("regressed", *held) if held != ((), ()) else Finding("incomplete")
    if "without_skill" in suspicion.arms and _has_caught_up(confirming):
        return Finding("caught_up")
    better = _despite_refusals(accepted, new, confirming, "better", fleet)
    return Finding("improved", *better) if better != ((), ()) else Finding("unchanged")


def loss_ruled_out(accepted: Measurement, new: Measurement) -> float | None:
    """Any larger loss on the tasks is ruled out. None where both have the same trials."""
    worst = refusals.readings(new, accepted)[-1]
    tasks = [
        m for m in _matches(worst.measurement, worst.baseline or accepted) if m.case.kind == "task"
    ]
    return largest_loss([m.after for m in tasks], [m.before for m in tasks]) if tasks else None


def _matches(measurement: Measurement, accepted: Measurement) -> list[Match]:
    return [match for match in match_cases(measurement, accepted) if match.before and match.after]


def _falling(match: Match, direction: Change) -> Pair:
    """The scores in the order that makes a move in `direction` a fall."""
    return match.pair if direction == "worse" else (match.after, match.before)


def _strictness(direction: Change, fleet: int) -> int:
    """The divisor of the Bonferroni correction. An improvement raises no alarm, so it is not
    worth the trials that a large fleet's threshold takes."""
    return max(fleet, _SMALLEST_FLEET) if direction == "worse" else _SMALLEST_FLEET


def _wanted(matches: Sequence[Match], direction: Change, shares: int) -> Iterator[tuple[str, int]]:
    """The cases that may have moved, each with the repeats that would show it."""
    for match in matches:
        before, after = _falling(match, direction)
        if fmean(before) - fmean(after) >= _CASE_MOVE:
            furthest = min(match.after) if direction == "worse" else max(match.after)
            limit = _CASES_CHANCE / shares / len(matches)
            if runs := _runs_to_confirm(tuple(sorted(match.before)), furthest, direction, limit):
                yield match.case.id, runs
    for _, suite in _moved_suites(matches, direction, _WORTH_A_LOOK):
        runs = _FEWEST_RUNS if shares == _SMALLEST_FLEET else 2 * _FEWEST_RUNS
        yield from ((match.case.id, runs) for match in suite)


@lru_cache(maxsize=1024)
def _runs_to_confirm(
    accepted: tuple[float, ...], score: float, direction: Change, limit: float
) -> int | None:
    """The fewest repeats that confirm a move if all have `score`. None where no affordable
    number can, because the accepted trials were too few or too mixed."""
    # However large the fleet, a case that always passed three times can be shown to have broken.
    most = max(_MOST_RUNS, math.ceil((3 / limit) ** (1 / 3)))
    for runs in range(_FEWEST_RUNS, most + 1):
        fresh = [score] * runs
        pair = (accepted, fresh) if direction == "worse" else (fresh, accepted)
        if chance_of_fall(pair, [pair]) <= limit:
            return runs
    return None


def _moved_suites(
    matches: Sequence[Match], direction: Change, limit: float
) -> Iterator[tuple[CaseKind, list[Match]]]:
    for kind in get_args(CaseKind):
        suite = [match for match in matches if match.case.kind == kind]
        pairs = [_falling(match, direction) for match in suite]
        # One case that moved is looked at alone, which costs far less.
        several = sum(fmean(before) > fmean(after) for before, after in pairs) > 1
        if several and chance_of_overall_fall(pairs) <= limit:
            yield kind, suite


def _confirmed(
    accepted: Measurement, new: Measurement, confirming: Measurement, direction: Change, fleet: int
) -> tuple[tuple[CaseChange, ...], tuple[CaseKind, ...]]:
    first, fresh = _matches(new, accepted), _matches(confirming, accepted)
    # Only a suite that was suspected was rerun whole; the cases of any other were hand-picked.
    suspected = {kind for kind, _ in _moved_suites(first, direction, _WORTH_A_LOOK)}
    kinds = len({match.case.kind for match in first}) or 1
    shares = _strictness(direction, fleet)
    suite_limit = _SUITES_CHANCE / shares / kinds
    suites = tuple(k for k, _ in _moved_suites(fresh, direction, suite_limit) if k in suspected)
    cases = []
    for match in fresh:
        pair = _falling(match, direction)
        with_suite = match.case.kind in suites and fmean(pair[0]) - fmean(pair[1]) > NEGLIGIBLE
        if with_suite or chance_of_fall(pair, [pair]) <= _CASES_CHANCE / shares / len(first):
            before, after = fmean(match.before), fmean(match.after)
            cases.append(CaseChange(match.case.id, match.case.kind, before, after, direction))
    return tuple(cases), suites


def _despite_refusals(
    accepted: Measurement, new: Measurement, confirming: Measurement, direction: Change, fleet: int
) -> tuple[tuple[CaseChange, ...], tuple[CaseKind, ...]]:
    """What is confirmed with every refusal counted against a move in that direction."""
    now = direction == "worse"
    new, confirming = (refusals.counted(one, for_skill=now) for one in (new, confirming))
    return _confirmed(
        refusals.counted(accepted, for_skill=not now), new, confirming, direction, fleet
    )


def _answers(confirming: Measurement, suspicion: Suspicion, new: Measurement) -> bool:
    """Whether the sample is whole, as large as was asked, and of the model that was suspected."""
    found = {case.id: case for case in confirming.cases}
    asked = [case for case in new.cases if case.id in suspicion.cases]
    large = all(
        case.id in found and len(found[case.id].arm(arm)) >= suspicion.runs
        for case in asked
        for arm in suspicion.arms
        if case.arm(arm)
    )
    one_model = len({*models(confirming), *models(new)}) <= 1
    return large and one_model and not any(gaps(confirming))


def _looks_caught_up(accepted: Measurement, new: Measurement) -> bool:
    return _has_caught_up(new) and decide(accepted, GateRules()).verdict == "helps"


def _has_caught_up(measurement: Measurement) -> bool:
    control = [scores.case_scores(c, "without_skill") for c in scores.paired_tasks(measurement)]
    if not control or round(mean_of_cases(control), 9) < CAUGHT_UP_SCORE:
        return False
    evaluation = decide(measurement, GateRules())
    return evaluation.verdict not in ("helps", "incomplete") and not evaluation.savings
