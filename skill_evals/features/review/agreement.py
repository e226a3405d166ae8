"""How well a judge's grades agree with the truth. The method is in docs/judge.md."""

import math
from collections import Counter
from collections.abc import Iterable
from statistics import NormalDist

from skill_evals.records import Record
from skill_evals.verdicts.statistics import CONFIDENCE, Interval


class Agreement(Record, frozen=True):
    """A question that the judge left unanswered is counted, and is in no figure."""

    true_passes: int
    true_fails: int
    false_passes: int
    false_fails: int
    unanswered: int

    @property
    def agreed(self) -> int:
        return self.true_passes + self.true_fails

    @property
    def should_pass(self) -> int:
        return self.true_passes + self.false_fails

    @property
    def should_fail(self) -> int:
        return self.true_fails + self.false_passes

    @property
    def answered(self) -> int:
        return self.should_pass + self.should_fail

    @property
    def share(self) -> Interval | None:
        """The share that agree, with Wilson's 95% interval."""
        if not self.answered:
            return None
        count, agreed = self.answered, self.agreed
        z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
        centre = (agreed + z * z / 2) / (count + z * z)
        margin = z * math.sqrt(agreed * (count - agreed) / count + z * z / 4) / (count + z * z)
        return Interval(
            agreed / count, round(centre - margin, 12) + 0.0, round(centre + margin, 12)
        )

    @property
    def kappa(self) -> float | None:
        """Cohen's. Undefined where the truth and the judge both say one thing throughout."""
        count, passes = self.answered, self.true_passes + self.false_passes
        by_chance = passes * self.should_pass + (count - passes) * self.should_fail
        if by_chance == count * count:
            return None
        return (self.agreed * count - by_chance) / (count * count - by_chance)


def agreement(pairs: Iterable[tuple[bool, bool | None]]) -> Agreement:
    """Each pair is the truth, and what the judge said."""
    seen = Counter(pairs)
    return Agreement(
        true_passes=seen[True, True],
        true_fails=seen[False, False],
        false_passes=seen[False, True],
        false_fails=seen[True, False],
        unanswered=seen[True, None] + seen[False, None],
    )
