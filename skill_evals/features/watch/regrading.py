"""Grades an accepted result's trials as tonight's were, so that a new judge is no regression."""

from functools import partial

from msgspec.structs import replace

from skill_evals.planning.plan import Plan, PlannedTrial, load_plan
from skill_evals.runner.bench import Bench
from skill_evals.runner.grading import grade_trial, trace_trial
from skill_evals.runner.measuring import trial_result
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement


def graded_like(bench: Bench, accepted: Measurement, tonight: Plan) -> Measurement | None:
    """None where a grade could not be had tonight. A case is left out if another judge graded it
    and its trials have been pruned."""
    then = load_plan(bench.store, accepted.plan)
    if then is None:
        return accepted
    plan = _with_graders_of(tonight, replace(then, runs=accepted.runs, max_runs=None, raised={}))
    stale = [s.planned for s in bench.all_stored(plan) if s.trial and not (s.finished or s.lost)]
    for future in [bench.pool.submit(partial(_grade, bench, planned)) for planned in stale]:
        future.result()
    grades: dict[tuple[str | None, str], Grade] = {}
    unlike = set()
    for stored in bench.all_stored(plan):
        judged = [check for check in stored.ungraded if check.judged]
        if stored.trial and not stored.lost:
            if judged and not stored.planned.case.known_issue:
                return None
            found = trial_result(stored)
            grades |= {(found.id, g.check): g for g in found.grades if g.passed is not None}
        elif judged and (
            then.judge_identity != plan.judge_identity or any(map(stored.stored_finding, judged))
        ):
            unlike.add(stored.planned.case.id)
    cases = (_regraded(case, grades) for case in accepted.cases if case.id not in unlike)
    return replace(accepted, cases=tuple(cases))


def _with_graders_of(tonight: Plan, then: Plan) -> Plan:
    """With only the checks that both have."""
    today = {(case.key, check.key): check for case in tonight.cases for check in case.checks}
    cases = []
    for case in then.cases:
        if checks := [today[key] for c in case.checks if (key := (case.key, c.key)) in today]:
            cases.append(replace(case, checks=tuple(checks)))
    return replace(
        then, cases=tuple(cases), judge=tonight.judge, judge_identity=tonight.judge_identity
    )


def _grade(bench: Bench, planned: PlannedTrial) -> None:
    trace_trial(bench, planned)
    grade_trial(bench, planned, judged=False)
    grade_trial(bench, planned, judged=True)


def _regraded(case: CaseResult, grades: dict[tuple[str | None, str], Grade]) -> CaseResult:
    trials = (
        replace(trial, grades=tuple(grades.get((trial.id, g.check), g) for g in trial.grades))
        for trial in case.trials
    )
    return replace(case, trials=tuple(trials))
