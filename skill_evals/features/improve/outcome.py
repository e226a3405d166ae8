"""The stored outcome of `improve`: its rounds, its edits and their confirmation."""

from typing import Literal

from skill_evals.features.variants import Edit
from skill_evals.records import Record
from skill_evals.verdicts.statistics import Interval

Part = Literal["description", "body"]
# `shorter` is no gain, fewer tokens and no loss. `unchanged` kept no change. `too_few` had too
# few held-out cases to measure on.
Finding = Literal["gain", "shorter", "no_gain", "worse", "unchanged", "too_few", "incomplete"]


class Proposal(Record, frozen=True):
    """`new` is the description, or takes the place of `old` in the body."""

    part: Part
    reason: str
    new: str
    old: str = ""


class Round(Record, frozen=True):
    """The scores are on the shown cases, which chose the change, so they are no estimate of it."""

    proposal: Proposal
    # The failing cases that the proposer was shown.
    cases: tuple[str, ...]
    # One that is `invalid` or `pasted` is never run.
    result: Literal["better", "shorter", "not_kept", "invalid", "pasted"]
    why: str
    before: float | None = None
    after: float | None = None
    # Values that the change has from the checks alone.
    taken: tuple[str, ...] = ()

    @property
    def kept(self) -> bool:
        return self.result in ("better", "shorter")


class CaseScores(Record, frozen=True):
    """One case's trials with each version."""

    case: str
    role: str
    before: tuple[float, ...]
    after: tuple[float, ...]


class Confirmation(Record, frozen=True):
    finding: Finding
    why: str
    gain: Interval | None = None
    cases: tuple[CaseScores, ...] = ()


class Improvement(Record, frozen=True):
    skill: str
    target: str
    # Of the skill as it was.
    version: str
    proposer: str
    shown: tuple[str, ...]
    held_out: tuple[str, ...]
    rounds: tuple[Round, ...]
    stopped: str
    # Failing cases that no change was sought for, and why.
    set_aside: dict[str, str]
    edits: tuple[Edit, ...]
    # Of SKILL.md, estimated.
    tokens_before: int
    tokens_after: int
    confirmation: Confirmation

    @property
    def can_be_applied(self) -> bool:
        """Only a change that the held-out cases confirm."""
        return self.confirmation.finding in ("gain", "shorter")

    @property
    def exit_status(self) -> int:
        return {"incomplete": 3, "too_few": 4}.get(self.confirmation.finding, 0)
