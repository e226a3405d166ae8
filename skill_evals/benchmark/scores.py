"""From grades to scores: which checks, trials and cases count, and for how much."""

from collections.abc import Collection, Iterable
from statistics import fmean
from typing import Literal

from skill_evals.benchmark.measurement import CaseResult, Grade, Measurement, TrialResult
from skill_evals.records import ARMS, Arm

Outcome = Literal["pass", "fail", "error", "missing"]


def is_scored(grade: Grade) -> bool:
    return not grade.depends_on_arm and not grade.known_issue


def task_score(trial: TrialResult, checks: Collection[str] | None = None) -> float | None:
    """The share of scored checks that pass, or of those among `checks`. None where unknown."""
    if trial.status != "done":
        return None
    if trial.limit:
        return 0.0
    grades = [
        grade
        for grade in trial.grades
        if is_scored(grade) and (checks is None or grade.check in checks)
    ]
    if not grades or any(grade.passed is None for grade in grades):
        return None
    if any(grade.required and not grade.passed for grade in grades):
        return 0.0
    return sum(bool(grade.passed) for grade in grades) / len(grades)


def scored_checks(case: CaseResult) -> set[str]:
    return {grade.check for trial in case.trials for grade in trial.grades if is_scored(grade)}


def counts_in_score(case: CaseResult) -> bool:
    if case.kind != "task" or case.known_issue:
        return False
    if scored_checks(case):
        return True
    # Trials that hit a limit may have no grades to tell by; a baseline arm says there are checks.
    done = [trial for trial in case.trials if trial.status == "done"]
    return bool(case.arm("without_skill")) and all(t.limit and not t.grades for t in done)


def scored_tasks(measurement: Measurement) -> list[CaseResult]:
    return [case for case in measurement.cases if counts_in_score(case)]


def case_scores(case: CaseResult, arm: Arm) -> list[float]:
    """The known scores of a task's trials in one arm."""
    return known(task_score(trial) for trial in case.arm(arm))


def paired_tasks(measurement: Measurement) -> list[CaseResult]:
    """The tasks that the lift rests on: those with a score in both arms."""
    return [
        case
        for case in scored_tasks(measurement)
        if case_scores(case, "with_skill") and case_scores(case, "without_skill")
    ]


def paired_scores(measurement: Measurement) -> tuple[list[list[float]], list[list[float]]]:
    """For each paired task, its scores with the skill; and the same without."""
    paired = paired_tasks(measurement)
    ours, theirs = ([case_scores(case, arm) for case in paired] for arm in ARMS)
    return ours, theirs


def is_lower_with_skill(case: CaseResult) -> bool:
    ours, theirs = (fmean(case_scores(case, arm)) for arm in ARMS)
    return round(ours - theirs, 9) < 0


def outcome(case: CaseResult, trial: TrialResult) -> Outcome:
    """A task passes when all its scored checks do or, where it has none, all the others."""
    if trial.status != "done":
        return trial.status
    if case.kind == "trigger":
        return "pass" if trial.loaded == bool(case.should_trigger) else "fail"
    if trial.limit:
        return "fail"
    grades = [grade for grade in trial.grades if is_scored(grade)] or trial.grades
    if any(grade.passed is None for grade in grades):
        return "error"
    return "pass" if all(grade.passed for grade in grades) else "fail"


def known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]
