"""Checks by arm, and triggers, as rows of cells that each open a trial."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from skill_evals.records import ARMS, Arm
from skill_evals.verdicts import observations, scores
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, TrialResult
from skill_evals.verdicts.observations import Pattern
from skill_evals.verdicts.scores import Outcome
from skill_evals.verdicts.triggers import is_right, taker

State = Literal["pass", "fail", "mixed", "unknown"]


class Cell(NamedTuple):
    """One outcome for each repeat. `repeat` is the one to open: the first that did not pass."""

    outcomes: list[Outcome]
    repeat: int
    arm: Arm

    @property
    def state(self) -> State:
        seen = set(self.outcomes)
        if {"pass", "fail"} <= seen:
            return "mixed"
        return "pass" if seen == {"pass"} else "fail" if "fail" in seen else "unknown"

    @property
    def words(self) -> str:
        names = {
            "pass": "passed",
            "fail": "failed",
            "error": "unknown",
            "missing": "not run",
            "refused": "refused",
        }
        counts: Counter[str] = Counter(self.outcomes)
        return ", ".join(f"{counts[one]} {name}" for one, name in names.items() if counts[one])


class CheckRow(NamedTuple):
    grade: Grade
    cells: list[Cell | None]
    pattern: Pattern | None


class TaskRows(NamedTuple):
    case: CaseResult
    cells: list[Cell | None]
    checks: list[CheckRow]


class TriggerRow(NamedTuple):
    case: CaseResult
    cell: Cell | None
    right: bool | None
    # Other skills that loaded first, and why tries at this one failed.
    takers: Counter[str]
    refusals: list[str]


def task_rows(measurement: Measurement) -> list[TaskRows]:
    patterns = {(p.case, p.check): p.pattern for p in observations.check_patterns(measurement)}
    rows = []
    for case in measurement.cases:
        if case.kind == "task":
            grades = {grade.check: grade for trial in case.trials for grade in trial.grades}
            checks = [
                CheckRow(grade, _check_cells(case, grade), patterns.get((case.id, check)))
                for check, grade in grades.items()
            ]
            rows.append(TaskRows(case, [_case_cell(case, case.arm(arm)) for arm in ARMS], checks))
    return rows


def trigger_rows(measurement: Measurement) -> list[TriggerRow]:
    """Those that went wrong come first."""
    rows = []
    for case in measurement.cases:
        if case.kind == "trigger":
            trials, skill = case.arm("with_skill"), measurement.skill
            takers = Counter(name for t in trials if (name := taker(t, skill)) and name != skill)
            refusals = {
                load.reason or "no reason given"
                for trial in trials
                for load in trial.skill_loads
                if load.name == skill and not load.loaded
            }
            cell = _case_cell(case, trials)
            rows.append(TriggerRow(case, cell, is_right(case), takers, sorted(refusals)))
    return sorted(rows, key=lambda row: row.right is True)


def _case_cell(case: CaseResult, trials: Sequence[TrialResult]) -> Cell | None:
    return _cell(trials, [scores.outcome(case, trial) for trial in trials])


def _check_cells(case: CaseResult, grade: Grade) -> list[Cell | None]:
    arms = [case.arm("with_skill"), () if grade.depends_on_arm else case.arm("without_skill")]
    return [_cell(trials, [_outcome(trial, grade.check) for trial in trials]) for trials in arms]


def _outcome(trial: TrialResult, check: str) -> Outcome:
    """A trial that used up a limit is not graded, and has failed."""
    if trial.status != "done":
        return trial.status
    grade = next((grade for grade in trial.grades if grade.check == check), None)
    if trial.refusal or (grade and grade.refused):
        return "refused"
    passed = grade and grade.passed
    return "fail" if trial.limit or passed is False else "pass" if passed else "error"


def _cell(trials: Sequence[TrialResult], outcomes: list[Outcome]) -> Cell | None:
    if not trials:
        return None
    worst = next(
        (outcomes.index(bad) for bad in ("fail", "error", "refused") if bad in outcomes), 0
    )
    return Cell(outcomes, trials[worst].repeat, trials[worst].arm)
