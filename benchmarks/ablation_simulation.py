"""How often `ablate` mislabels a part, on made-up skills where the truth is known.

python -m benchmarks.ablation_simulation [SKILLS]
"""

import math
import random
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from benchmarks.verdict_simulation import row
from skill_evals.features.ablate.ablation import DEFAULT_BUDGET
from skill_evals.features.ablate.search import (
    WHOLE,
    Ask,
    Cut,
    Evidence,
    Search,
    Seen,
    Task,
    Variant,
)
from skill_evals.features.ablate.study import Findings, study
from skill_evals.verdicts.statistics import NEGLIGIBLE

CHECKS = ("a", "b", "c")
# The pass rate of a check that the skill does not help with.
LOW = 0.1
# From the parts that are there, a task's number and a check, to that check's pass rate.
Rate = Callable[[set[int], int, str], float]


@dataclass(frozen=True)
class Truth:
    """The first parts have the `roles` named, and the rest are idle."""

    name: str
    roles: tuple[str, ...]
    rate: Rate
    parts: int = 10
    tasks: int = 5


def typical(high: float, parts: int = 10, tasks: int = 5) -> Truth:
    """Part 0 carries two tasks, part 1 one check, parts 2 and 3 each suffice for a task, and
    part 4 spoils one."""

    def rate(there: set[int], task: int, check: str) -> float:
        works = {
            0: 0 in there,
            1: 0 in there,
            2: 1 in there or check != "a",
            3: bool(there & {2, 3}),
            4: 4 not in there,
        }
        return high if works.get(task, True) else LOW

    name = f"{parts} parts, {tasks} tasks, checks pass {high:.0%}"
    return Truth(name, ("needed", "needed", "twin", "twin", "harmful"), rate, parts, tasks)


def cancelling(there: set[int], task: int, check: str) -> float:
    return 0.95 if task or (0 in there and 1 not in there) else LOW


def thinly(loss: float) -> Truth:
    name = f"one part adds {loss * 100:.0f} points to every check"
    return Truth(name, ("needed",), lambda there, *_: 0.95 - loss * (0 not in there))


ALL_NEEDED = Truth(
    "every part carries one check",
    ("needed",) * 10,
    lambda there, task, check: 0.95 if check == "c" or 2 * task + (check == "b") in there else LOW,
)
TRUTHS = (
    typical(1.0),
    typical(0.95),
    typical(0.85),
    typical(0.7),
    typical(0.95, parts=30),
    typical(0.95, tasks=15),
    Truth("a harmful part undoes a needed one", ("needed", "harmful"), cancelling),
    ALL_NEEDED,
    thinly(0.11),
    thinly(0.2),
    Truth("every part idle, checks pass 70%", (), lambda *_: 0.7),
)


class Simulated:
    """A `Measure`. A trial's luck is shared by half of its checks, as an agent's is."""

    def __init__(self, truth: Truth, rng: random.Random) -> None:
        self.truth, self._rng = truth, rng
        self._trials: dict[tuple[Variant, str], list[Seen]] = {}

    def __call__(self, asks: Sequence[Ask]) -> list[Mapping[str, Sequence[Seen]]]:
        return [{task: self._first(ask, task) for task in ask.tasks} for ask in asks]

    def score(self, cut: Cut) -> float:
        return fmean(self._rate(cut, t, c) for t in range(self.truth.tasks) for c in CHECKS)

    def _first(self, ask: Ask, task: str) -> list[Seen]:
        trials, draw = self._trials.setdefault((ask.variant, task), []), self._rng.random
        while len(trials) < ask.runs:
            luck = draw()
            rates = {check: self._rate(ask.variant.cut, int(task), check) for check in CHECKS}
            failed = [c for c in CHECKS if (luck if draw() < 0.5 else draw()) >= rates[c]]
            trials.append(Seen(1 - len(failed) / len(CHECKS), frozenset(failed)))
        return trials[: ask.runs]

    def _rate(self, cut: Cut | None, task: int, check: str) -> float:
        if cut is None:
            return LOW
        return self.truth.rate(set(range(self.truth.parts)) - cut, task, check)


def _made_up(truth: Truth, seed: int) -> tuple[list[int], list[Task], Simulated]:
    rng = random.Random(f"{truth.name} {seed}")
    tokens = [round(rng.lognormvariate(5, 0.8)) for _ in range(truth.parts)]
    tasks = [Task(str(number), CHECKS) for number in range(truth.tasks)]
    return tokens, tasks, Simulated(truth, rng)


def ablated(truth: Truth, seed: int, budget: int = DEFAULT_BUDGET) -> Findings:
    return study(*_made_up(truth, seed), budget, NEGLIGIBLE)


def judged(truth: Truth, found: Findings) -> dict[str, float]:
    roles = [*truth.roles, *["idle"] * (truth.parts - len(truth.roles))]
    labels: Counter[tuple[str, str]] = Counter(
        zip(roles, (part.label for part in found.parts), strict=True)
    )
    cut = Counter(roles[part] for part in found.cut)
    world = Simulated(truth, random.Random(0))
    wrong = {"idle": ("needed", "harmful"), "needed": ("harmful",), "harmful": ("needed",)}
    telling = [role for role in roles if role in ("needed", "harmful")]
    return {
        "needed cut": cut["needed"] > 0 or cut["twin"] > 1,
        "worse": world.score(frozenset(found.cut)) < world.score(WHOLE) - NEGLIGIBLE,
        "false claim": any(labels[role, label] for role in wrong for label in wrong[role]),
        "found": sum(labels[role, role] for role in set(telling)) / len(telling)
        if telling
        else math.nan,
        "idle cut": cut["idle"] / roles.count("idle") if "idle" in roles else math.nan,
        "trials": found.trials,
    }


class OneAtATime(Search):
    def group_size(self) -> int:
        return 1


def search_trials(truth: Truth, seed: int, kind: type[Search]) -> int:
    """To try every part once, with no budget."""
    tokens, tasks, measure = _made_up(truth, seed)
    evidence = Evidence(tasks, measure, sys.maxsize)
    kind(evidence, tokens, NEGLIGIBLE).thin()
    return evidence.used


def main() -> None:
    skills = int(sys.argv[1]) if sys.argv[1:] else 500
    headings = ("A needed part cut", "Shorter skill worse", "A false needed or harmful")
    row("Skill", *headings, "Needed and harmful found", "Idle cut", "Trials")
    for truth in TRUTHS:
        results = [judged(truth, ablated(truth, seed)) for seed in range(skills)]
        *shares, trials = (fmean(result[key] for result in results) for key in results[0])
        row(truth.name, *("-" if math.isnan(one) else one for one in shares), f"{trials:.0f}")
    print()
    row("Skill", "By halves", "One at a time")
    for truth in (typical(0.95), typical(0.95, parts=30), ALL_NEEDED):
        kinds = (Search, OneAtATime)
        means = (fmean(search_trials(truth, seed, k) for seed in range(skills)) for k in kinds)
        row(truth.name, *map(round, means))


if __name__ == "__main__":
    main()
