"""How often a lift of the size that a result calls detectable gets the verdict `helps`."""

import random
from itertools import product
from statistics import median

from skill_evals.verdicts.statistics import ByCase, detectable_lift, difference, mean_of_cases

SUITES = 1000
# Each task's control draws its scores from one of these.
CONTROLS = {
    "always fails": [[0.0]],
    "mixed": [[0.0], [0.0, 1.0], [0.0, 0.0, 1.0], [1.0]],
    "half always pass": [[1.0], [0.0, 0.0, 1.0]],
    "partial scores": [[0.25, 0.5], [0.5, 0.75, 1.0], [0.0, 0.5]],
}


def power(control: ByCase, lift: float, draw: random.Random, suites: int = SUITES) -> float:
    share = lift / (1 - mean_of_cases(control))

    def arm(fixed: float) -> ByCase:
        return [[1.0 if draw.random() < fixed else draw.choice(c) for _ in c] for c in control]

    return sum(difference(arm(share), arm(0)).low > 0 for _ in range(suites)) / suites


def main() -> None:
    draw, powers = random.Random(0), []
    for (name, kinds), tasks, repeats in product(CONTROLS.items(), (3, 6, 20), (3, 8)):
        control = [draw.choices(kinds[task % len(kinds)], k=repeats) for task in range(tasks)]
        if (lift := detectable_lift(control)) is None:
            best = power(control, 1 - mean_of_cases(control), draw)
            print(f"{name}, {tasks} × {repeats}: none; fixing everything helps in {best:.0%}")
        else:
            powers.append(power(control, lift, draw))
            print(f"{name}, {tasks} × {repeats}: {lift:.0%} helps in {powers[-1]:.0%}")
    print(f"power {min(powers):.0%} to {max(powers):.0%}, median {median(powers):.0%}")


if __name__ == "__main__":
    main()
