"""From grades to scores: which checks, trials and cases count, and for how much."""

from collections.abc import Collection, Iterable
from typing import Literal

from skill_evals.grading.judge import UNSEEN
from skill_evals.records import ARMS, Arm
from skill_evals.verdicts.measurement import GAP, CaseResult, Grade, Measurement, TrialResult

Outcome = Literal["pass", "fail", "refused", "error", "missing"]


def is_scored(grade: Grade) -> bool:
    return not grade.depends_on_arm and not grade.known_issue


def is_refused(trial: TrialResult) -> bool:
    """By the provider, or on a scored check by the judge. A limit fails a trial either way."""
    if trial.status != "done" or trial.limit:
        return False
    return bool(trial.refusal) or any(g.refused and is_scored(g) for g in trial.grades)


def has_gap(trial: TrialResult) -> bool:
    """A service had no answer for a call, so what failed is open. That counts as a refusal does."""
    return any(GAP in grade.details for grade in trial.grades)


def is_open(trial: TrialResult) -> bool:
    """A service had no answer, or the judge could not see."""
    return any({GAP, UNSEEN} & grade.details.keys() for grade in trial.grades)


def task_score(trial: TrialResult, checks: Collection[str] | None = None) -> float | None:
    """The share of scored checks that pass, or of those among `checks`. None where unknown.

    A refusal is no pass, unless it is `assumed` to be.
    """
    if trial.status != "done":
        return None
    if trial.limit:
        return 0.0
    if trial.refusal:
        return float(bool(trial.assumed))
    grades = [
        grade
        for grade in trial.grades
        if is_scored(grade) and (checks is None or grade.check in checks)
    ]
    passed = [bool(trial.assumed) if grade.refused else grade.passed for grade in grades]
    if not grades or None in passed:
        return None
    if any(grade.required and not one for grade, one in zip(grades, passed, strict=True)):
        return 0.0
    return passed.count(True) / len(grades)


def failed_grades(trial: TrialResult) -> list[Grade]:
    """The grades that made the trial fail."""
    failed = [grade for grade in trial.grades if grade.passed is False]
    return [grade for grade in failed if is_scored(grade)] or failed


def scored_checks(case: CaseResult) -> set[str]:
    return {grade.check for trial in case.trials for grade in trial.grades if is_scored(grade)}


def counts_in_score(case: CaseResult) -> bool:
    if case.kind != "task" or case.known_issue or case.unscored:
        return False
    if scored_checks(case):
        return True
    # Trials that were cut off may have no grades to tell by; a control says there are checks.
    done = [trial for trial in case.trials if trial.status == "done"]
    return bool(case.arm("without_skill")) and all(
        (trial.limit or trial.refusal) and not trial.grades for trial in done
    )


def is_gated(case: CaseResult) -> bool:
    return counts_in_score(case) or (case.kind == "trigger" and not case.known_issue)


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


def outcome(case: CaseResult, trial: TrialResult) -> Outcome:
    """A task passes when all its scored checks do or, where it has none, all the others."""
    if trial.status != "done":
        return trial.status
    if trial.refusal and not trial.limit:
        return "refused" if trial.assumed is None else "pass" if trial.assumed else "fail"
    if case.kind == "trigger":
        return "pass" if trial.loaded == bool(case.should_trigger) else "fail"
    if trial.limit:
        return "fail"
    grades = [grade for grade in trial.grades if is_scored(grade)] or trial.grades
    if any(grade.passed is None and not grade.refused for grade in grades):
        return "error"
    if any(grade.passed is False for grade in grades):
        return "fail"
    return "pass" if all(grade.passed for grade in grades) else "refused"


def known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]
