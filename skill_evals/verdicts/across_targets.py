"""One subject on several targets: every arm against every other, and the cheapest that will do."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from skill_evals.records import ARMS, Arm, Record
from skill_evals.verdicts import arms, scores, stopping
from skill_evals.verdicts.evaluation import Evaluation, gaps
from skill_evals.verdicts.measurement import CaseResult, Measurement
from skill_evals.verdicts.statistics import (
    CONFIDENCE,
    NEGLIGIBLE,
    ByCase,
    Interval,
    difference,
    mean_of_cases,
    relative_change,
    spanning,
)


class Cell(Record, frozen=True):
    """One arm on one target. The means are for a trial; `cost` is None where one is unknown."""

    target: str
    arm: Arm
    score: float
    cost: float | None
    # Any larger loss is ruled out, against whichever other cell is really the best.
    largest_loss: float = 0.0

    @property
    def is_good_enough(self) -> bool:
        return self.largest_loss < NEGLIGIBLE


class Contrast(Record, frozen=True):
    """The first of two cells less the second, by their places. `cost` is relative."""

    first: int
    second: int
    score: Interval
    cost: Interval | None

    @property
    def differs(self) -> bool:
        return any(one and not one.low <= 0 <= one.high for one in (self.score, self.cost))


class AcrossTargets(Record, frozen=True):
    """The cells have the highest score first. All the intervals hold together, at 95%."""

    skill: str
    tasks: tuple[str, ...]
    cells: tuple[Cell, ...]
    contrasts: tuple[Contrast, ...]
    # The place of the good enough cell that is shown to cost less than the others of known cost.
    cheapest: int | None
    # Targets whose result is incomplete or from another version of their harness, and tasks that
    # are not graded alike on all the others.
    targets_left_out: tuple[str, ...]
    tasks_left_out: tuple[str, ...]


class _Trials(NamedTuple):
    """A cell's values by case. Refusals fail in `scores`, and pass in `at_best`."""

    cell: Cell
    scores: ByCase
    at_best: ByCase
    costs: ByCase


def across_targets(evaluations: Iterable[Evaluation]) -> list[AcrossTargets]:
    """For each version that has tasks in common on two targets or more."""
    versions: defaultdict[object, list[Evaluation]] = defaultdict(list)
    for one in evaluations:
        found = one.measurement
        versions[found.skill, found.path, found.version, found.siblings, found.company].append(one)
    compared = (_compared(some) for some in versions.values() if len(some) > 1)
    return list(filter(None, compared))


def program_of(target: str) -> str:
    """The harness with any version that it is pinned to. Two pins are compared on purpose."""
    return re.split("[:+]", target, maxsplit=1)[0]


def _on_one_version(found: Sequence[Measurement]) -> list[Measurement]:
    """Of each harness, the commonest. Otherwise its update would pass for a model's doing."""
    counts = Counter((program_of(one.target), one.harness_version) for one in found)
    usual = dict(pair for pair, _ in reversed(counts.most_common()))
    return [one for one in found if one.harness_version == usual[program_of(one.target)]]


def _compared(evaluations: Sequence[Evaluation]) -> AcrossTargets | None:
    whole = [one.measurement for one in evaluations if not any(gaps(one.measurement))]
    whole = _on_one_version(whole)
    if len(whole) < 2:
        return None
    tasks = [{case.id: case for case in scores.paired_tasks(one)} for one in whole]
    named = dict.fromkeys(name for some in tasks for name in some)
    common = [name for name in named if _are_alike([some.get(name) for some in tasks])]
    if not common:
        return None
    found = [
        _trials(one.target, arm, [some[name] for name in common])
        for one, some in zip(whole, tasks, strict=True)
        for arm in ARMS
    ]
    found.sort(key=lambda one: (-one.cell.score, one.cell.cost is None, one.cell.cost))
    pairs = list(combinations(range(len(found)), 2))
    # Rounds of `--runs auto` stop on what they see, so each look has only its share.
    together = max(stopping.confidence_at(m.runs) if m.max_runs else CONFIDENCE for m in whole)
    confidence = 1 - (1 - together) / (2 * len(pairs))  # Bonferroni, over score and cost
    contrasts = [Contrast(a, b, *_contrast(found[a], found[b], confidence)) for a, b in pairs]
    cells = [replace(one.cell, largest_loss=_loss(n, contrasts)) for n, one in enumerate(found)]
    least = least_costly(cells, contrasts)
    measured = {one.target for one in whole}
    return AcrossTargets(
        skill=whole[0].skill,
        tasks=tuple(common),
        cells=tuple(cells),
        contrasts=tuple(contrasts),
        cheapest=least[0] if len(least) == 1 else None,
        targets_left_out=tuple(one.target for one in evaluations if one.target not in measured),
        tasks_left_out=tuple(name for name in named if name not in common),
    )


def least_costly(cells: Sequence[Cell], contrasts: Sequence[Contrast]) -> list[int]:
    """The places of the good enough cells that are not shown to cost more than another such."""
    if not any(cell.score for cell in cells):
        return []
    costs = {n: c.cost for n, c in enumerate(cells) if c.is_good_enough and c.cost is not None}
    dearer = set()
    for one in contrasts:
        if one.first in costs and one.second in costs:
            less, more = sorted((one.first, one.second), key=costs.__getitem__)
            # Nothing has an interval relative to what is free.
            if costs[less] == 0 < costs[more] or (one.cost and one.cost.low * one.cost.high > 0):
                dearer.add(more)
    return [place for place in costs if place not in dearer]


def _are_alike(found: Sequence[CaseResult | None]) -> bool:
    """Results of different days may have had other prompts, checks or judges."""
    cases = [case for case in found if case]
    graded = (
        frozenset((g.check, g.required, g.judge) for g in trial.grades if scores.is_scored(g))
        for case in cases
        for trial in case.trials
        if not scores.is_refused(trial)
    )
    is_one_task = len(cases) == len(found) and len({case.key for case in cases}) == 1
    return is_one_task and len(set(filter(None, graded))) <= 1


def _trials(target: str, arm: Arm, cases: Sequence[CaseResult]) -> _Trials:
    worst = [scores.case_scores(case, arm) for case in cases]
    at_best = [
        scores.known(scores.task_score(replace(trial, assumed=True)) for trial in case.arm(arm))
        for case in cases
    ]
    costs = arms.costs(cases, arm)
    cell = Cell(target, arm, mean_of_cases(worst), mean_of_cases(costs) if costs else None)
    return _Trials(cell, worst, at_best, costs)


def _contrast(one: _Trials, other: _Trials, confidence: float) -> tuple[Interval, Interval | None]:
    ways = (
        difference(one.scores, other.at_best, confidence),
        difference(one.at_best, other.scores, confidence),
    )
    score = spanning(difference(one.scores, other.scores).estimate, ways)
    return score, relative_change(one.costs, other.costs, confidence) if other.costs else None


def _loss(place: int, contrasts: Sequence[Contrast]) -> float:
    losses = [-one.score.low for one in contrasts if one.first == place]
    losses += [one.score.high for one in contrasts if one.second == place]
    return max(0.0, *losses)
