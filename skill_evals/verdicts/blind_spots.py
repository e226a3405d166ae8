"""What a suite cannot show: tasks that tell the arms nothing, small lifts, files that no trial
opened, and checks that a skill passes by being quoted."""

from collections.abc import Collection, Sequence

from skill_evals.records import ARMS, Record
from skill_evals.verdicts import refusals, scores, stopping
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.measurement import CaseResult, Measurement
from skill_evals.verdicts.statistics import (
    CONFIDENCE,
    Interval,
    detectable_lift,
    difference,
    spanning,
)


class NotExercised(Record, frozen=True):
    """`unopened` are paths from the subject's folder, and None where that is not known."""

    always_pass: tuple[str, ...]
    unopened: tuple[str, ...] | None


class Tasks(Record, frozen=True):
    """`cost` is the agent's in both arms, and None unless every trial has one."""

    cases: tuple[str, ...]
    trials: int
    cost: float | None


class DictatedCheck(Record, frozen=True):
    case: str
    check: str
    text: str


class BlindSpots(Record, frozen=True):
    always_pass: Tasks
    always_fail: Tasks
    # None where not even a subject that fixed every failure would be detected.
    detectable_lift: float | None
    unopened: tuple[str, ...] | None
    dictated: tuple[DictatedCheck, ...]
    # None where no check is dictated, or all are.
    lift_without_dictated: Interval | None


def not_exercised(measurement: Measurement) -> NotExercised:
    return NotExercised(_always(measurement, 1).cases, measurement.unopened)


def blind_spots(evaluation: Evaluation) -> BlindSpots | None:
    """None where there is no lift."""
    if evaluation.lift is None:
        return None
    measurement, confidence = evaluation.measurement, CONFIDENCE
    if measurement.max_runs:  # as the lift is, without a baseline's later rounds
        confidence = stopping.confidence_at(measurement.runs)
    counted = measurement.first(measurement.runs) if measurement.max_runs else measurement
    dictated = tuple(
        DictatedCheck(case.id, check, text)
        for case in scores.paired_tasks(measurement)
        if case.dictated
        for check, text in {g.check: g.text for t in case.trials for g in t.grades}.items()
        if check in case.dictated
    )
    # Where the baseline scores, the fault is the edit's and not the task's.
    compared = evaluation.comparison.cases if evaluation.comparison else ()
    passable = {one.case for one in compared if one.before}
    return BlindSpots(
        always_pass=_always(measurement, 1),
        always_fail=_always(measurement, 0, but=passable),
        detectable_lift=detectable_lift(scores.paired_scores(counted)[1], confidence),
        unopened=measurement.unopened,
        dictated=dictated,
        lift_without_dictated=_lift_without_dictated(counted, confidence) if dictated else None,
    )


def _always(measurement: Measurement, score: float, but: Collection[str] = ()) -> Tasks:
    cases = [
        case
        for case in scores.paired_tasks(measurement)
        if case.id not in but
        and all(scores.task_score(t) == score and not scores.is_refused(t) for t in case.trials)
    ]
    costs = [trial.cost for case in cases for trial in case.trials]
    cost = None if None in costs else sum(scores.known(costs))
    return Tasks(tuple(case.id for case in cases), len(costs), cost)


def _lift_without_dictated(measurement: Measurement, confidence: float) -> Interval | None:
    """Its interval holds however the refusals are counted."""
    readings = [one.measurement for one in refusals.readings(measurement)]
    found = [_other_checks(scores.paired_tasks(one)) for one in (measurement, *readings)]
    lifts = [difference(ours, theirs, confidence) for ours, theirs in found if ours]
    return spanning(lifts[0].estimate, lifts) if lifts else None


def _other_checks(cases: Sequence[CaseResult]) -> tuple[list[list[float]], list[list[float]]]:
    """Each arm's scores. A task with no other check drops out."""
    left = [(case, scores.scored_checks(case) - {*case.dictated}) for case in cases]
    ours, theirs = (
        [
            scores.known(scores.task_score(trial, checks) for trial in case.arm(arm))
            for case, checks in left
            if checks or not case.dictated
        ]
        for arm in ARMS
    )
    return ours, theirs
