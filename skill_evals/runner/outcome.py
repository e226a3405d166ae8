"""What a command that evaluates hands back."""

from collections.abc import Sequence

from skill_evals.cases.model import Suite
from skill_evals.errors import InputError
from skill_evals.records import Record
from skill_evals.trials.tally import Tally
from skill_evals.verdicts import evaluation
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.gate import EXIT_STATUS


class Unevaluated(Record, frozen=True):
    """A skill with no eval cases, or one of the baseline's that has lost its SKILL.md."""

    skill: str
    # The cases that its baseline had. Losing them fails the gate.
    lost: tuple[str, ...] = ()
    has_page: bool = True


class Run(Record, frozen=True):
    """`cost` includes `estimated_cost`, the stand-in for work whose cost is unknown."""

    evaluations: tuple[Evaluation, ...]
    broken: tuple[Suite, ...]
    ran: int
    reused: int
    errors: int
    skipped: int
    judge_calls: int
    cost: float
    estimated_cost: float
    saved: float
    notes: tuple[str, ...]
    unevaluated: tuple[Unevaluated, ...] = ()

    @property
    def exit_status(self) -> int:
        if self.broken:
            return InputError.exit_status
        if any(skill.lost for skill in self.unevaluated):
            return EXIT_STATUS["failed"]
        return evaluation.exit_status(self.evaluations)


def run_of(
    tally: Tally,
    evaluations: Sequence[Evaluation],
    broken: Sequence[Suite] = (),
    unevaluated: Sequence[Unevaluated] = (),
) -> Run:
    return Run(
        evaluations=tuple(evaluations),
        broken=tuple(broken),
        ran=tally.count("ran"),
        reused=tally.count("reused"),
        errors=tally.count("error"),
        skipped=tally.count("skipped"),
        judge_calls=tally.judge_calls,
        cost=tally.cost,
        estimated_cost=tally.estimated,
        saved=tally.saved,
        notes=tuple(tally.notes),
        unevaluated=tuple(unevaluated),
    )
