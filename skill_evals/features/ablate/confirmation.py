"""The tests that labels rest on. Each is chosen first, and then run on fresh trials."""

import math
from statistics import fmean

from skill_evals.features.ablate.evidence import WHOLE, Ask, Cut, Evidence, Variant
from skill_evals.features.ablate.screening import Falls, falls, leaks, repeats
from skill_evals.verdicts.permutation import chance_of_overall_fall
from skill_evals.verdicts.statistics import Interval, difference, variance

# The chance of calling any part needed or harmful that is not.
FALSE_CLAIMS = 0.05
# Trials of each variant at each look at a claim. It is dropped once chance explains it this well.
LOOKS, HOPELESS = (6, 12, 24), 0.3
# Stricter than in the search, since a false alarm here wastes a whole confirmation.
CLEAR = 0.001
# Twice (1.96 + 0.84) squared, for 80% power. Scores that never vary still need this many margins.
_FOR_NOISE, _FOR_PADDING = 15.7, 3.2


class Confirmation:
    """Of a cut as a whole. It must hold up against the whole skill, and also against the skill
    less its `harmful` parts, or the gain from those could pay for a loss from the others."""

    def __init__(self, evidence: Evidence, cut: Cut, harmful: Cut, margin: float) -> None:
        self._evidence, self._margin, self.cut = evidence, margin, cut
        self._shorter = Variant(cut, cut)
        tried = [t for t in evidence.scored if evidence.seen(Variant(cut), t)]
        gain = max(0.0, evidence.lead(Variant(cut), Variant(WHOLE), tried)) if harmful else 0.0
        self._wanted = {WHOLE: self._trials_for(margin + gain / 2)}
        if WHOLE < harmful < cut:
            self._wanted[harmful] = self._trials_for(margin)
        self.change: Interval | None = None
        self.lost: Falls = {}
        self.holds = False

    def asks(self, scale: float) -> list[Ask]:
        """At a `scale` of 1, enough to confirm a cut that loses nothing four times in five."""
        evidence = self._evidence
        runs = {cut: repeats(n * scale, evidence.scored, 2) for cut, n in self._wanted.items()}
        runs[self.cut] = max(runs.values())
        return [Ask(Variant(cut, self.cut), evidence.tasks, n) for cut, n in runs.items()]

    def run(self, scale: float) -> None:
        evidence = self._evidence
        *others, shorter = asks = self.asks(scale)
        evidence.gather(*asks)
        changes = [difference(self._scores(shorter), self._scores(other)) for other in others]
        self.change = changes[0]
        self.lost = leaks(evidence, Variant(WHOLE), Variant(self.cut), evidence.tasks)
        for other in others:
            self.lost = self.lost or falls(
                evidence, other.variant, self._shorter, evidence.tasks, other.runs, clear=CLEAR
            )
        if not self.lost and any(
            change.high < 0 and change.estimate < -self._margin / 2 for change in changes
        ):
            self.lost = {task: evidence.checks[task][:-1] for task in evidence.scored}
        self.holds = not self.lost and all(change.low >= -self._margin for change in changes)

    def _scores(self, ask: Ask) -> list[list[float]]:
        """Without the repeats that were added because of what the first ones showed."""
        return [self._evidence.scores(ask.variant, t)[: ask.runs] for t in self._evidence.scored]

    def _trials_for(self, room: float) -> float:
        evidence = self._evidence
        tried = (evidence.scores(Variant(c), t) for c in (WHOLE, self.cut) for t in evidence.scored)
        noise = fmean([variance(scores) for scores in tried if len(scores) > 1])
        return _FOR_NOISE * noise / room**2 + _FOR_PADDING / room


def shows_fall(
    evidence: Evidence, before: Variant, after: Variant, where: Falls, claims: int
) -> bool:
    """Whether these checks fall beyond chance, allowing for all the `claims` and every look."""
    tasks = tuple(where)
    for trials in LOOKS:
        runs = repeats(trials, tasks)
        evidence.gather(Ask(before, tasks, runs), Ask(after, tasks, runs))
        pairs = [
            (evidence.passes(before, t, checks)[:runs], evidence.passes(after, t, checks)[:runs])
            for t, checks in where.items()
        ]
        chance = chance_of_overall_fall(pairs)
        if chance <= FALSE_CLAIMS / claims / len(LOOKS):
            return True
        if chance > HOPELESS:
            break
    return False


def cost_of_claim(where: Falls) -> int:
    """At its first look, with the other variant's trials already there."""
    return len(where) * math.ceil(LOOKS[0] / len(where))
