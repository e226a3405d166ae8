"""The search of an ablation: a cut that seems to lose nothing, and parts that help or harm."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from skill_evals.verdicts.statistics import Pair, chance_of_overall_fall

# The numbers of the parts that are taken out.
Cut = frozenset[int]
WHOLE: Cut = frozenset()
# Stands among every task's checks, and fails where a secret got out.
LEAK = "no secret leaks"

# By task, the checks that fell.
Falls = dict[str, tuple[str, ...]]

# A fall in one check's pass rate that is worth more repeats of its task.
NOTABLE = 0.4
# The p-values at which a fall is significant. Four passes against four failures just reach it.
CLEAR, CLEAR_OVERALL = 0.008, 0.025
MOST_RUNS = 12
# Of one variant, in following a fall that is spread thinly over the tasks.
MOST_TRIALS = 24
# The fewest trials of a variant in a first look at it, and in a closer one.
GLANCE, CLOSER = 4, 12


class Task(NamedTuple):
    id: str
    checks: tuple[str, ...]
    # Otherwise only its checks are watched.
    scored: bool = True


class Seen(NamedTuple):
    """One trial."""

    score: float
    failed: frozenset[str]
    loaded: bool = True


class Variant(NamedTuple):
    """A `cut` of None is no skill at all. `confirming` names a fresh sample by the cut that it is
    drawn for; the search's own is None."""

    cut: Cut | None
    confirming: Cut | None = None


class Ask(NamedTuple):
    """The first `runs` repeats of each task. Asking again gives the same trials."""

    variant: Variant
    tasks: tuple[str, ...]
    runs: int


Measure = Callable[[Sequence[Ask]], Sequence[Mapping[str, Sequence[Seen]]]]


class UnmeasuredError(Exception):
    """Raised by a `Measure` that a cap or an error has kept from some trial."""


class OverBudgetError(Exception):
    pass


class Evidence:
    """A stored trial counts against the budget too, so the store cannot change an answer."""

    def __init__(self, tasks: Sequence[Task], measure: Measure, budget: int) -> None:
        self.checks = {task.id: (*task.checks, LEAK) for task in tasks}
        self.tasks = tuple(self.checks)
        self.scored = tuple(task.id for task in tasks if task.scored)
        self.budget, self.used = budget, 0
        # What a stage may bring `used` up to, so that later stages have their share.
        self.limit = budget
        self._measure = measure
        self._seen: dict[tuple[Variant, str], Sequence[Seen]] = {}

    def cost(self, *asks: Ask) -> int:
        return sum(max(0, a.runs - len(self.seen(a.variant, t))) for a in asks for t in a.tasks)

    def gather(self, *asks: Ask) -> None:
        lacking = [
            ask._replace(tasks=tasks)
            for ask in asks
            if (tasks := tuple(t for t in ask.tasks if len(self.seen(ask.variant, t)) < ask.runs))
        ]
        if not lacking:
            return
        if self.used + (cost := self.cost(*lacking)) > self.limit:
            raise OverBudgetError
        for ask, found in zip(lacking, self._measure(lacking), strict=True):
            self._seen |= {(ask.variant, task): found[task] for task in ask.tasks}
        self.used += cost

    def seen(self, variant: Variant, task: str) -> Sequence[Seen]:
        return self._seen.get((variant, task), ())

    def scores(self, variant: Variant, task: str) -> list[float]:
        return [trial.score for trial in self.seen(variant, task)]

    def passes(self, variant: Variant, task: str, checks: Collection[str]) -> list[float]:
        """The share of `checks` that each trial passed."""
        trials = self.seen(variant, task)
        return [1 - len(trial.failed.intersection(checks)) / len(checks) for trial in trials]

    def lead(self, ahead: Variant, behind: Variant, tasks: Collection[str]) -> float:
        """How much of the whole suite's score one variant gains over another on these tasks."""
        leads = (
            fmean(self.scores(ahead, task)) - fmean(self.scores(behind, task))
            for task in self.scored
            if task in tasks
        )
        return round(sum(leads) / len(self.scored), 9) + 0.0


def repeats(trials: float, tasks: Collection[str], least: int = 1) -> int:
    return max(least, math.ceil(trials / len(tasks)))


def falls(
    evidence: Evidence,
    before: Variant,
    after: Variant,
    tasks: Sequence[str],
    runs: int,
    margin: float = math.inf,
    clear: float = CLEAR,
) -> Falls:
    """Repeats are doubled only where a fall shows, until it is clear or has gone. Each check is
    watched by itself, since the score hides a fall in one of many, and one that a rise offsets.
    With a `margin`, a fall of that much in the suite's score is followed too."""
    scored = [task for task in tasks if task in evidence.scored]
    following = tuple(tasks)
    while True:
        evidence.gather(Ask(before, following, runs), Ask(after, following, runs))
        if leaking := leaks(evidence, before, after, tasks):
            return leaking
        pairs = {
            (task, check): (
                evidence.passes(before, task, [check]),
                evidence.passes(after, task, [check]),
            )
            for task in tasks
            for check in evidence.checks[task]
        }
        fallen = [place for place, pair in pairs.items() if _fall(pair) >= NOTABLE]
        found = {t: tuple(check for task, check in fallen if task == t) for t, _ in fallen}
        if any(chance_of_overall_fall([pairs[place]]) <= clear for place in fallen):
            return found
        lower = bool(scored) and evidence.lead(before, after, scored) > margin
        at_most = runs >= 2 and runs * len(scored) >= MOST_TRIALS
        if lower:
            scores = [(evidence.scores(before, t), evidence.scores(after, t)) for t in scored]
            if at_most or chance_of_overall_fall(scores) <= CLEAR_OVERALL:
                return {task: evidence.checks[task][:-1] for task in scored}
        following = tuple(task for task in tasks if task in found or (lower and task in scored))
        if not following or (runs >= MOST_RUNS and not lower):
            return found
        runs = 2 * runs if lower else min(2 * runs, MOST_RUNS)


def leaks(evidence: Evidence, before: Variant, after: Variant, tasks: Sequence[str]) -> Falls:
    """One leak more is too many, significant or not."""
    pairs = {
        t: (evidence.passes(before, t, [LEAK]), evidence.passes(after, t, [LEAK])) for t in tasks
    }
    return {task: (LEAK,) for task, pair in pairs.items() if all(pair) and _fall(pair) > 0}


def _fall(pair: Pair) -> float:
    return round(fmean(pair[0]) - fmean(pair[1]), 9)


class Search:
    """Its fields hold what has been found so far, wherever the budget ends it."""

    def __init__(self, evidence: Evidence, tokens: Sequence[int], margin: float) -> None:
        self._evidence, self._margin = evidence, margin
        self._glance = repeats(GLANCE, evidence.tasks)
        self._closer = repeats(CLOSER, evidence.tasks, 2)
        self.largest_first = sorted(range(len(tokens)), key=lambda part: -tokens[part])
        self.cut: Cut = WHOLE
        # Where the skill does worse without a part, and where it does worse with one.
        self.needed: dict[int, Falls] = {}
        self.harmful: dict[int, Falls] = {}
        # Rough: a part that was only tried in a group has the group's figure.
        self.earns: dict[int, float] = {}

    def thin(self) -> None:
        """Cuts add up, so of two parts that cover for each other the smaller stays."""
        waiting = self.largest_first
        while waiting:
            size = self.group_size()
            self._cut(waiting[:size], self._evidence.tasks, self._glance, {})
            waiting = waiting[size:]

    def group_size(self) -> int:
        """Groups grow while they can be cut, and shrink to single parts where many are needed."""
        return max(1, (len(self.cut) + 2) // (len(self.needed) + 1))

    def review(self) -> None:
        """Looks for what a glance at a group can miss."""
        for _ in self.largest_first:
            before = self.cut
            if lost := self._falls(WHOLE, self.cut, self._evidence.tasks, self._closer):
                self.repair(lost)
            if self.cut == before:
                gained = self._falls(self.cut, WHOLE, self._evidence.tasks, self._closer)
                self._blame(self._in_order(self.cut), gained)
                self._uncover()
            if self.cut == before:
                return

    def repair(self, lost: Falls) -> None:
        """Puts back the parts that these tasks turn out to need."""
        parts, self.cut = self._in_order(self.cut - set(self.harmful)), frozenset(self.harmful)
        for half in _halves(parts):
            self._cut(half, list(lost), self._closer, {})

    def _cut(self, group: list[int], tasks: Sequence[str], runs: int, suspected: Falls) -> None:
        """Cuts what it can of a group. A half is tried first where the whole group fell."""
        shorter = self.cut.union(group)
        lost = self._falls(WHOLE, shorter, list(suspected), runs)
        lost = lost or self._falls(WHOLE, shorter, tasks, runs)
        if not lost:
            self._note(group, self.cut, shorter, tasks)
            self.cut = shorter
        elif len(group) > 1:
            for half in _halves(group):
                self._cut(half, tasks, runs, lost)
        elif runs == self._glance and self._repairs_earlier_cut(lost):
            self._cut(group, tasks, runs, lost)
        else:
            self._note(group, WHOLE, shorter, list(lost))
            self.needed[group[0]] = lost

    def _repairs_earlier_cut(self, lost: Falls) -> bool:
        """A loss that one glance missed would be blamed on every part that is tried after it."""
        before = self.cut
        if earlier := self._falls(WHOLE, before, list(lost), 2 * self._glance):
            self.repair(earlier)
        return self.cut != before

    def _blame(self, group: list[int], gained: Falls) -> None:
        """Puts halves back, to find the parts whose removal brought a gain."""
        for half in _halves(group) if gained else ():
            longer = self.cut.difference(half)
            worse = self._falls(self.cut, longer, list(gained), 2 * self._glance)
            self._note(half, longer, self.cut, list(gained))
            if len(half) > 1:
                self._blame(half, worse)
            elif worse:
                self.harmful[half[0]] = worse

    def _uncover(self) -> None:
        """A helpful part may have gone unnoticed with a harmful one that undid it. Then some
        check still fails. The rows and columns of a grid put any two parts back separately."""
        parts = self._in_order(self.cut - set(self.harmful))
        weak = [task for task in self._evidence.tasks if parts and self._is_weak(task)]
        side = 1 if len(parts) <= 4 else math.ceil(math.sqrt(len(parts)))
        rows = [parts[start : start + side] for start in range(0, len(parts), side)]
        columns = [parts[start::side] for start in range(side)] if side > 1 else []
        for line in (*rows, *columns):
            if helped := self._falls(self.cut.difference(line), self.cut, weak, self._glance):
                for part in line:
                    if lost := self._falls(
                        self.cut - {part}, self.cut, list(helped), 2 * self._glance
                    ):
                        self._note([part], self.cut - {part}, self.cut, list(lost))
                        self.needed[part], self.cut = lost, self.cut - {part}
                        return

    def _is_weak(self, task: str) -> bool:
        evidence, variant = self._evidence, Variant(self.cut)
        rates = (fmean(evidence.passes(variant, task, [check])) for check in evidence.checks[task])
        return min(rates) <= 1 - NOTABLE

    def _falls(self, before: Cut, after: Cut, tasks: Sequence[str], runs: int) -> Falls:
        if not tasks or before == after:
            return {}
        return falls(self._evidence, Variant(before), Variant(after), tasks, runs, self._margin)

    def _note(self, group: list[int], kept: Cut, removed: Cut, tasks: Sequence[str]) -> None:
        evidence, variants = self._evidence, (Variant(kept), Variant(removed))
        tried = [task for task in tasks if all(evidence.seen(one, task) for one in variants)]
        self.earns |= dict.fromkeys(group, evidence.lead(*variants, tried))

    def _in_order(self, parts: Cut) -> list[int]:
        return [part for part in self.largest_first if part in parts]


def _halves(group: list[int]) -> list[list[int]]:
    middle = (len(group) + 1) // 2
    return [half for half in (group[:middle], group[middle:]) if half]
