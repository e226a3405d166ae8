"""Compares a measurement with the accepted one, on fresh trials where that takes them."""

from statistics import fmean

from msgspec.structs import replace

from skill_evals.features.watch.regression import Finding, Suspicion, classify, suspect
from skill_evals.features.watch.standing import Standing
from skill_evals.planning.plan import Plan, Sample, load_plan
from skill_evals.records import digest
from skill_evals.runner.measuring import trial_result
from skill_evals.runner.runner import Runner
from skill_evals.verdicts import scores
from skill_evals.verdicts.comparison import match_cases
from skill_evals.verdicts.evaluation import gaps
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement

RECOVERY_RUNS = 10


def review(runner: Runner, plan: Plan, new: Measurement, standing: Standing, fleet: int) -> Finding:
    """`new` is whole, and is the measurement of `plan`."""
    accepted = standing.accepted
    suspicion = suspect(accepted, new, fleet)
    confirming = _confirming(runner, plan, new, suspicion) if suspicion else None
    finding = classify(accepted, new, confirming, fleet)
    is_open = standing.finding.status == "regressed" and finding.status != "regressed"
    # Failing to confirm a regression for a second time is not evidence that it is gone.
    return (
        standing.finding if is_open and not _has_recovered(runner, plan, new, standing) else finding
    )


def advanced(standing: Standing, new: Measurement, finding: Finding) -> Standing:
    """The accepted result stays put while only the model moves, or a slow decline would pass."""
    if finding.status in ("regressed", "caught_up"):
        told = standing.told and _named(finding) <= _named(standing.finding)
        named = {change.case for change in finding.cases}
        keys = {case.id: case.key for case in new.cases if case.id in named}
        return replace(standing, finding=finding, fallen=standing.fallen | keys, told=told)
    if finding.status in ("suspected", "incomplete"):
        return standing
    old = standing.accepted
    moves = finding.status == "improved" or _subject(old) != _subject(new) or old.runs < new.runs
    return Standing(new if moves else old, rerun_for_harness=standing.rerun_for_harness)


def _confirming(runner: Runner, plan: Plan, new: Measurement, asked: Suspicion) -> Measurement:
    """In a sample that follows from the plan's, so a night that is cut short loses nothing."""
    cases = tuple(
        replace(case, arms={arm: case.arms[arm] for arm in asked.arms if arm in case.arms})
        for case in plan.cases
        if case.id in asked.cases
    )
    sample = Sample(digest(plan.sample.id, "confirming")[:12], "to confirm a change")
    narrowed = replace(plan, cases=cases, runs=asked.runs, sample=sample, partial=True)
    [measured] = runner.measure([narrowed], like=[new])
    if "without_skill" in asked.arms:
        return measured
    # A task whose trials all ran into a limit has no grades, and is scored only beside a control.
    controls = {case.id: case.arm("without_skill") for case in new.cases}
    paired = (replace(case, trials=case.trials + controls[case.id]) for case in measured.cases)
    return replace(measured, cases=tuple(paired))


def _has_recovered(runner: Runner, plan: Plan, new: Measurement, standing: Standing) -> bool:
    """Whether each case that fell is over halfway back, now and on fresh trials, or is gone."""
    back = _are_back(new, standing)
    if not back or not all(back.values()):
        return not back
    fresh = _confirming(runner, plan, new, Suspicion(tuple(back), RECOVERY_RUNS, ("with_skill",)))
    return not any(gaps(fresh)) and all(_are_back(fresh, standing).values())


def _are_back(measured: Measurement, standing: Standing) -> dict[str, bool]:
    halfway = {
        standing.fallen[change.case]: (change.before + change.after) / 2
        for change in standing.finding.cases
    }
    return {
        match.case.id: fmean(match.after or match.before) > halfway[match.case.key]
        for match in match_cases(measured, standing.accepted)
        if match.case.key in halfway
    }


def _named(finding: Finding) -> set[str]:
    return {finding.status, *(f"case {change.case}" for change in finding.cases)}


def _subject(measured: Measurement) -> tuple[str, list[tuple[str, list[str]]]]:
    cases = sorted((case.key, sorted(scores.scored_checks(case))) for case in measured.cases)
    return measured.version, cases


def graded_like(runner: Runner, accepted: Measurement, tonight: Plan) -> Measurement | None:
    """None where a grade could not be had tonight. A case is left out if another judge graded it
    and its trials have been pruned."""
    bench = runner.bench
    then = load_plan(bench.store, accepted.plan)
    if then is None:
        return accepted
    plan = _with_graders_of(tonight, replace(then, runs=accepted.runs, max_runs=None, raised={}))
    runner.regrade(plan)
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
            (then.judge_identity, then.renderers) != (plan.judge_identity, plan.renderers)
            or any(map(stored.stored_finding, judged))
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
        then,
        cases=tuple(cases),
        judge=tonight.judge,
        judge_identity=tonight.judge_identity,
        renderers=tonight.renderers,
    )


def _regraded(case: CaseResult, grades: dict[tuple[str | None, str], Grade]) -> CaseResult:
    trials = (
        replace(trial, grades=tuple(grades.get((trial.id, g.check), g) for g in trial.grades))
        for trial in case.trials
    )
    return replace(case, trials=tuple(trials))
