"""How often the 95% interval holds the true lift, after an edit breaks a file that trials open
only sometimes, and the cases that did not open it keep their trials.

    python -m benchmarks.reuse_simulation
"""

import random
from itertools import product
from statistics import fmean

from skill_evals.planning.borrowing import to_run_again
from skill_evals.verdicts.statistics import compare

SEED = 17
EDITS = 2000
CASES = (3, 5, 10, 30)
REPEATS = (1, 2, 3, 5)
CHANCES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8)


def those_hit(reached):
    """The plain rule: each case in which any repeat opened the file."""
    return {case for case, repeats in reached.items() if any(repeats)}


def coverage(cases, repeats, opening, edits, rule=to_run_again, rates=(0.9, 0.3)):
    """`opening` has each case's chance of opening the file, which then fails the trial. `rates`
    are the pass rates with the skill otherwise, and of the control."""
    draw = random.Random(f"{SEED} {cases} {repeats} {opening} {rates}").random
    ours, theirs = rates
    truth = ours * (1 - fmean(opening)) - theirs
    held = 0
    for _ in range(edits):
        before = {str(c): [draw() < opening[c] for _ in range(repeats)] for c in range(cases)}
        again = rule(before)
        scores = [
            [
                float(not (str(case) in again and draw() < chance) and draw() < ours)
                for _ in range(repeats)
            ]
            for case, chance in enumerate(opening)
        ]
        control = [[float(draw() < theirs) for _ in range(repeats)] for _ in range(cases)]
        lift = compare(scores, control)
        held += lift.low <= truth <= lift.high
    return held / edits


def worst(cases, repeats, rule):
    """Over the chances of opening, in one case, a third of them or all, and two pairs of rates."""
    return min(
        coverage(cases, repeats, [chance] * some + [0] * (cases - some), EDITS, rule, rates)
        for chance, some, rates in product(
            CHANCES, sorted({1, max(1, cases // 3), cases}), ((0.9, 0.3), (1.0, 0.0))
        )
    )


def main():
    print("| Cases | " + " | ".join(f"{n} repeats" for n in REPEATS) + " | plain rule, 3 repeats |")
    print("|--:" * (len(REPEATS) + 2) + "|")
    for cases in CASES:
        found = [*(worst(cases, n, to_run_again) for n in REPEATS), worst(cases, 3, those_hit)]
        print(f"| {cases} | " + " | ".join(f"{one:.1%}" for one in found) + " |", flush=True)


if __name__ == "__main__":
    main()
