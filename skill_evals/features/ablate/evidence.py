"""The trials that an ablation has asked for, and its budget."""

from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

# The numbers of the parts that are taken out.
Cut = frozenset[int]
WHOLE: Cut = frozenset()
# Stands among every task's checks, and fails where a secret got out.
LEAK = "no secret leaks"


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
