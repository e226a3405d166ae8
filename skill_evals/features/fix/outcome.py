"""What came of trying an evaluation's failed tasks again."""

from typing import Literal

from skill_evals.records import Record
from skill_evals.verdicts.scores import Outcome

# `flaky` passed too, but so did a repeat with no hint. `unfinished` met a cap or an error.
Status = Literal["fixed", "flaky", "not_fixed", "unfinished"]


class Attempt(Record, frozen=True):
    """`hint` is all that the agent was told; `added` is what the attempt before was not."""

    hint: tuple[str, ...]
    added: tuple[str, ...]
    outcome: Outcome
    trial: str | None
    loaded: bool


class TaskFix(Record, frozen=True):
    case: str
    # Of the evaluation's own repeats, which had no hint.
    passed_unaided: int
    done_unaided: int
    attempts: tuple[Attempt, ...]

    @property
    def status(self) -> Status:
        last = self.attempts[-1].outcome
        if last == "pass":
            return "flaky" if self.passed_unaided else "fixed"
        return "not_fixed" if last in ("fail", "refused") else "unfinished"


class Fixes(Record, frozen=True):
    """`plan` is that of the measurement whose tasks failed."""

    skill: str
    target: str
    plan: str
    tasks: tuple[TaskFix, ...]
