"""How often `improve` claims a gain, by seeded simulation. The figures are in docs/evidence.md.

Each task passes with a fixed chance. Every simulated search has kept a change, which is the worst
case: the search never sees the held-out tasks, so only the confirmation can make a claim.
"""

import random
from collections.abc import Sequence

from skill_evals.features.improve.acceptance import conclude
from skill_evals.features.improve.outcome import CaseScores
from skill_evals.features.improve.rewrite import Options

DRAWS = 10_000
HELD_OUT = (2, 4, 10)
# A task's chance of passing before the change, and after it.
CHANCES = ((0.2, 0.2), (0.5, 0.5), (0.8, 0.8), (0.35, 0.65), (0.2, 0.9))


def share_claimed(tasks: int, before: float, after: float) -> float:
    chance, repeats = random.Random(f"{tasks} {before} {after}"), Options().confirm_runs

    def trials(passes: float) -> tuple[float, ...]:
        return tuple(float(chance.random() < passes) for _ in range(repeats))

    def claims() -> bool:
        cases = [CaseScores(str(n), "tasks", trials(before), trials(after)) for n in range(tasks)]
        return conclude(cases, shorter=False).finding == "gain"

    return sum(claims() for _ in range(DRAWS)) / DRAWS


def row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    print(row(["Chance of a pass, before and after", *(f"{n} held out" for n in HELD_OUT)]))
    print(row(["---", *["--:"] * len(HELD_OUT)]))
    for before, after in CHANCES:
        shares = (f"{share_claimed(tasks, before, after):.1%}" for tasks in HELD_OUT)
        print(row([f"{before:.0%} and {after:.0%}", *shares]))


if __name__ == "__main__":
    main()
