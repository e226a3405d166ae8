"""Finds a cut that seems to lose nothing, and the parts that seem to help or harm."""

import math
from collections.abc import Sequence
from statistics import fmean

from skill_evals.features.ablate.evidence import WHOLE, Cut, Evidence, Variant
from skill_evals.features.ablate.screening import NOTABLE, Falls, falls, repeats

# The fewest trials of a variant in a first look at it, and in a closer one.
GLANCE, CLOSER = 4, 12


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
        elif runs == self._glance and self._mends_earlier_cut(lost):
            self._cut(group, tasks, runs, lost)
        else:
            self._note(group, WHOLE, shorter, list(lost))
            self.needed[group[0]] = lost

    def _mends_earlier_cut(self, lost: Falls) -> bool:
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
