"""The pairs that `prefer` checks are asked of, and what the store holds for each.

A trial is paired with the same repeat on the other side, so more repeats change no earlier pair.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from skill_evals.grading.pairs import Judgement
from skill_evals.planning.plan import PlannedCheck
from skill_evals.planning.stored import Stored
from skill_evals.records import digest
from skill_evals.store.store import sharded
from skill_evals.trials.record import is_whole

PRUNED = "its output was pruned or damaged, and a `prefer` check needs it"


@dataclass(frozen=True)
class StoredPair:
    """`ours` is with the skill, and `theirs` the control's or a baseline's."""

    check: PlannedCheck
    ours: Stored
    theirs: Stored

    @property
    def sides(self) -> tuple[Stored, Stored]:
        return self.ours, self.theirs

    @property
    def is_traced(self) -> bool:
        return all(side.trace and not side.trace.spoiled for side in self.sides)

    @property
    def name(self) -> str:
        """It changes as a grade's name does, with either trial."""
        return sharded("pairs", digest([side.grade_name(self.check) for side in self.sides]))

    @cached_property
    def by_any_judge(self) -> Judgement | None:
        return self.ours.store.get(self.name, Judgement) if self.is_traced else None

    @cached_property
    def judgement(self) -> Judgement | None:
        """None also where another model gave it."""
        found = self.by_any_judge
        judge = self.ours.judge_model if found else None
        return None if found and judge and set(found.models) - {judge} else found

    @property
    def is_due(self) -> bool:
        """Whether the judge has yet to answer. It is not asked about a trial that was cut off."""
        if any(side.is_cut_off for side in self.sides):
            return False
        return not (self.judgement and (self.judgement.picks or self.judgement.refused))

    @property
    def lost(self) -> list[Stored]:
        """The sides that must run again before the judge can be shown them."""
        needed = self.sides if self.is_due else ()
        return [side for side in needed if side.trial and not is_whole(side.store, side.trial)]


def paired(ours: Iterable[Stored], baseline: Iterable[Stored] | None = None) -> list[StoredPair]:
    """A plan's trials with the skill, each with its control or else with the baseline's trial.
    One that the baseline shares has nothing to be compared with."""
    own = [one for one in ours if one.planned.case.preferences]
    if not own:
        return []
    others = (s for s in own if s.planned.arm == "without_skill") if baseline is None else baseline
    theirs = {(one.planned.case.id, one.planned.repeat): one for one in others}
    return [
        StoredPair(check, one, other)
        for one in own
        if one.planned.arm == "with_skill"
        and (other := theirs.get((one.planned.case.id, one.planned.repeat)))
        and other.planned.key != one.planned.key
        for check in one.planned.case.preferences
    ]
