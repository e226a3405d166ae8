"""Gathers a plan's trials and grades from the store into a measurement."""

from collections import defaultdict

from skill_evals.benchmark.measurement import CaseResult, Grade, Measurement, TrialResult
from skill_evals.grading.base import Finding
from skill_evals.pipeline.bench import Bench
from skill_evals.planning.plan import Plan, PlannedCheck
from skill_evals.planning.stored import Stored
from skill_evals.traces.trace import Trace
from skill_evals.trials.record import last_error


def measure(bench: Bench, plan: Plan) -> Measurement:
    trials: defaultdict[str, list[TrialResult]] = defaultdict(list)
    hidden = False
    for stored in bench.all_stored(plan):
        trials[stored.planned.case.id].append(trial_result(stored))
        hidden |= bool(stored.trace and _hid_description(stored.trace, plan.skill))
    cases = tuple(
        CaseResult(
            id=case.id,
            kind=case.kind,
            prompt=case.prompt,
            key=case.key,
            trials=tuple(sorted(trials[case.id], key=lambda trial: (trial.arm, trial.repeat))),
            should_trigger=case.should_trigger,
            explicit=case.explicit,
            tags=case.tags,
            known_issue=case.known_issue,
            draft=case.draft,
        )
        for case in plan.cases
    )
    return Measurement(
        skill=plan.skill,
        path=plan.path,
        version=plan.version,
        target=plan.target,
        harness_version=plan.harness_version,
        sample=plan.sample.id,
        runs=plan.runs,
        plan=plan.id,
        cases=cases,
        commit=plan.commit,
        skill_bytes=plan.skill_bytes,
        siblings=plan.siblings,
        descriptions_hidden=hidden,
        partial=plan.partial,
        notes=plan.notes,
        max_runs=plan.max_runs,
    )


def _hid_description(trace: Trace, skill: str) -> bool:
    return trace.descriptions_hidden or skill in trace.undescribed


def trial_result(stored: Stored) -> TrialResult:
    planned, trial, trace = stored.planned, stored.trial, stored.trace
    if trial is None or trace is None:
        error = None if trial else last_error(stored.store, planned.key)
        if error is None:
            return TrialResult(planned.arm, planned.repeat, "missing")
        return TrialResult(planned.arm, planned.repeat, "error", error.trial, error.message)
    own = f"{planned.plan.skill}/"
    too_late = planned.case.kind == "trigger" and trial.limit is not None
    return TrialResult(
        arm=planned.arm,
        repeat=planned.repeat,
        status="done",
        id=trial.id,
        limit=trial.limit,
        grades=tuple(_grade(stored, check) for check in stored.checks),
        loaded=planned.plan.skill in trace.skills_loaded and not too_late,
        skill_loads=trace.skill_loads,
        references=tuple(p.removeprefix(own) for p in trace.references if p.startswith(own)),
        leaks=trace.leaks,
        masked=trace.masked,
        model=None if planned.spec.sets_model else trace.model,
        tokens=trace.tokens,
        cost=stored.cost,
        seconds=trace.seconds,
        damage=(*trace.damage, *trial.left_out),
        events=trace.events,
        refusal=trace.refusal,
    )


def _grade(stored: Stored, planned: PlannedCheck) -> Grade:
    finding = stored.finding(planned) or Finding(None, "not graded yet")
    check = planned.check
    return Grade(
        check=planned.key,
        kind=check.kind,
        text=check.text,
        passed=finding.passed,
        evidence=finding.evidence,
        required=check.required,
        depends_on_arm=planned.depends_on_arm,
        known_issue=check.known_issue,
        judge=stored.planned.plan.judge if planned.judged else None,
        details=finding.details,
        refused=finding.refused,
    )
